//! Starts the binary in a folder, and watches what it prints.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

/// How long a test waits for output. It is there to turn a hang into a failure, not to judge speed.
const PATIENCE: Duration = Duration::from_secs(120);

pub const SCORES: &str = "name STRING, score INT";

/// The columns of a table whose watermark is five seconds behind.
pub const EVENTS: &str =
    "name STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND";

/// Declares the table `t`, of CSV at `path`.
pub fn file_table(columns: &str, path: &str) -> String {
    format!(
        "CREATE TABLE t ({columns})
         WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv');\n"
    )
}

/// Declares the table `t`, of CSV on standard input.
pub fn stdin_table(columns: &str) -> String {
    format!("CREATE TABLE t ({columns}) WITH ('connector' = 'stdin', 'format' = 'csv');\n")
}

/// Declares the table `out`, of CSV in the folder `out`.
pub fn file_sink(columns: &str) -> String {
    file_table(columns, "out").replacen("TABLE t", "TABLE `out`", 1)
}

/// Counts the rows of `t` that meet `condition`, in windows of ten seconds.
pub fn count_in_windows(condition: &str) -> String {
    format!(
        "SELECT window_start, COUNT(*) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)
         WHERE {condition} GROUP BY window_start, window_end;\n"
    )
}

/// The binary, to be started in `folder` with every stream piped.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command.current_dir(folder).env("TZ", "UTC").env("PLIMSOLL_PASSWORD", "of the tests");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Among the flags of a run: all state is moved to disk after every epoch.
pub const SPILLED: &str = "spilled";

pub fn add_flags<'a>(
    command: &mut Command,
    flags: impl IntoIterator<Item = &'a str>,
) -> &mut Command {
    for flag in flags {
        if flag == SPILLED {
            command.env("PLIMSOLL_SPILL_ALWAYS", "")
        } else {
            command.arg(flag)
        };
    }
    command
}

/// A working directory, which is removed afterwards.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    /// Holds `scores.csv`, with the columns [`SCORES`].
    pub fn with_scores() -> Folder {
        Folder::new().with("scores.csv", "alice,10\nbob,20\nalice,30\n")
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Folder {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Runs the binary with these arguments, and no input.
    pub fn call(&self, args: &[&str]) -> Ended {
        Process::start(command(self.path()).args(args)).finish()
    }

    /// Starts `plimsoll run FLAGS -e SQL`, with its input open.
    pub fn start(&self, flags: &str, sql: &str) -> Process {
        let mut command = command(self.path());
        Process::start(add_flags(command.arg("run"), flags.split_whitespace()).args(["-e", sql]))
    }

    pub fn run(&self, flags: &str, sql: &str) -> Ended {
        self.start(flags, sql).finish()
    }

    /// The sorted lines of the files in `out`, none of which may still be hidden.
    pub fn published(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for file in fs::read_dir(self.path().join("out")).into_iter().flatten() {
            let file = file.unwrap();
            assert!(file.file_name().to_string_lossy().starts_with("part-"), "{file:?}");
            lines.extend(fs::read_to_string(file.path()).unwrap().lines().map(str::to_owned));
        }
        lines.sort();
        lines
    }
}

/// A running binary. It is killed when dropped.
pub struct Process {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Process {
    pub fn start(command: &mut Command) -> Process {
        let mut child = command.spawn().unwrap();
        let stdout = lines(child.stdout.take(), |line| line);
        let stderr = lines(child.stderr.take(), without_time);
        Process { stdout, stderr, child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Waits for the next line of standard output.
    #[track_caller]
    pub fn line(&self) -> String {
        match self.stdout.recv_timeout(PATIENCE) {
            Ok(line) => line.trim_end_matches('\n').to_owned(),
            Err(why) => panic!("no line ({why}): {}", String::from_iter(self.stderr.try_iter())),
        }
    }

    /// Waits for a line of standard error that has `part`, and passes over those before it.
    #[track_caller]
    pub fn hear(&self, part: &str) -> String {
        let mut heard = String::new();
        while let Ok(line) = self.stderr.recv_timeout(PATIENCE) {
            if line.contains(part) {
                return line;
            }
            heard += &line;
        }
        panic!("no `{part}` in:\n{heard}");
    }

    #[track_caller]
    pub fn expect(&self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.line(), *line);
        }
    }

    /// Listens for a moment. A slow machine can make this miss a line, but never invent one.
    #[track_caller]
    pub fn expect_silence(&self) {
        let heard = self.stdout.recv_timeout(Duration::from_millis(300));
        assert_eq!(heard, Err(RecvTimeoutError::Timeout));
    }

    #[cfg(unix)]
    pub fn signal(&self, name: &str) {
        let kill = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status();
        assert!(kill.unwrap().success());
    }

    /// Stops it in good order, and gives what it has printed since the last line that was taken.
    #[cfg(unix)]
    #[track_caller]
    pub fn stop(self) -> String {
        self.signal("TERM");
        self.wait().says(0, &[]).stdout
    }

    /// Closes the input, and waits for the end.
    pub fn finish(mut self) -> Ended {
        self.child.stdin = None;
        self.wait()
    }

    /// Waits for the end, with the input still open. A process that hangs ends with no status.
    pub fn wait(mut self) -> Ended {
        let _input = self.child.stdin.take();
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|lines| {
            let mut text = String::new();
            loop {
                match lines.recv_timeout(PATIENCE) {
                    Ok(line) => text.push_str(&line),
                    Err(RecvTimeoutError::Timeout) => self.child.kill().unwrap(),
                    Err(RecvTimeoutError::Disconnected) => break text,
                }
            }
        });
        Ended { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Off a terminal, each message begins with its time.
pub fn without_time(line: &str) -> &str {
    match line.split_once(' ') {
        Some((time, message)) if time.parse::<jiff::Timestamp>().is_ok() => message,
        _ => line,
    }
}

/// The lines of a stream as they come, each with its line break.
fn lines(stream: Option<impl Read + Send + 'static>, trim: fn(&str) -> &str) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    if let Some(mut stream) = stream.map(BufReader::new) {
        thread::spawn(move || {
            let mut line = String::new();
            while stream.read_line(&mut line).unwrap() > 0 {
                let _ = sender.send(trim(&line).to_owned());
                line.clear();
            }
        });
    }
    receiver
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    /// What [`Process::line`] has not taken.
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// The output of a run that succeeded, with nothing to remark.
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""));
        self.stdout
    }

    /// Checks the exit status, and that standard error has each of `parts`.
    #[track_caller]
    pub fn says(self, status: i32, parts: &[&str]) -> Ended {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        for part in parts {
            assert!(self.stderr.contains(part), "no `{part}` in:\n{}", self.stderr);
        }
        self
    }
}

/// Waits until `holds`, which some other process brings about.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came to hold");
        thread::sleep(Duration::from_millis(20));
    }
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}
