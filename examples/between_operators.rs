//! SQL between two hand-written differential operators, in our own timely worker.

use plimsoll::differential_dataflow::input::Input;
use plimsoll::{Session, timely};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize)]
struct Word {
    word: String,
    ts: u64,
}

#[derive(Clone, Deserialize)]
struct Count {
    word: String,
    n: u64,
}

fn main() -> plimsoll::Result<()> {
    timely::execute_directly(|worker| {
        let (mut lines, probe, health) = worker.dataflow(|scope| -> plimsoll::Result<_> {
            let (input, lines) = scope.new_collection::<(u64, String), isize>();
            // Before: splits lines into words.
            let words = lines.flat_map(|(ts, line)| {
                line.split(' ').map(|word| Word { word: word.to_owned(), ts }).collect::<Vec<_>>()
            });

            let mut sql = Session::new().embed(scope);
            sql.add_table("words", "word STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS SOURCE_WATERMARK()", words)?;
            let (counts, health) = sql.query::<Count>(
                "SELECT word, COUNT(*) AS n FROM TUMBLE(TABLE words, DESCRIPTOR(ts), INTERVAL '1' SECOND)
                 GROUP BY word, window_start, window_end",
            )?;

            // After: keeps the word that has had the highest count in any window.
            let record = counts.map(|count| ((), (count.n, count.word))).reduce(|(), counts, record| {
                record.extend(counts.last().map(|(highest, _)| ((*highest).clone(), 1)));
            });
            let shown = record.inspect(|(((), (n, word)), time, diff)| println!("at {time}: {diff:+} {word} {n}"));
            Ok((input, shown.probe().0, health))
        })?;

        for (time, line) in [(100, "to be or not to"), (1200, "be be"), (1700, "be"), (2000, "end")]
        {
            // The frontier is the watermark, so this is what closes windows.
            lines.advance_to(time);
            lines.flush();
            worker.step_while(|| probe.less_than(&time));
            lines.insert((time, line.to_owned()));
        }
        health.check()
    })
}
