//! Calls that cannot give what they are asked for.

use std::sync::Mutex;

use super::*;

#[test]
fn a_final_table_does_not_wait_for_ever_for_its_own_callers_input() {
    let mut session = session(2);
    let mut input = session.create_input("e", "n INT").unwrap();
    let mut job = session.query("TABLE e").unwrap();
    input.insert(1).unwrap();
    assert!(job.final_table().unwrap_err().message().contains("table `e` has its `Input`"));
    input.insert(2).unwrap();
    drop(input);
    assert_eq!(format!("{:?}", job.final_table().unwrap()), "[[1], [2]]");
}

#[test]
fn a_step_does_not_wait_for_ever_for_a_source_that_blocks() {
    struct Relay(Mutex<mpsc::Receiver<i32>>);

    impl Source for Relay {
        fn read(&self, _: usize, input: &mut Input) -> Result<(), BoxError> {
            Ok(self.0.lock().unwrap().iter().try_for_each(|n| input.insert(n))?)
        }
    }

    let (mut session, (sender, receiver)) = (session(2), mpsc::channel());
    session.create_source("e", "n INT", Relay(Mutex::new(receiver))).unwrap();
    let mut job = session.query("TABLE e").unwrap();
    sender.send(1).unwrap();
    assert!(job.step().unwrap_err().to_string().contains("`is_bounded`"));
    drop(sender);
    assert_eq!(step(&mut job), "[+I[1]]");
}

#[test]
fn a_job_that_has_failed_says_so_at_every_call() {
    let mut job = session(1).query("SELECT 1 / (score - 20) FROM t").unwrap();
    for outcome in [job.final_table().map(drop), job.final_table().map(drop), job.step().map(drop)]
    {
        assert!(outcome.unwrap_err().message().contains("zero"));
    }
}

#[test]
fn no_name_or_number_of_ours_passes_for_the_users() {
    let mut session = session(1);
    session.create_table("e", TIMED, [(1, 0)]).unwrap();
    let mut job = session.query("SELECT n AS op FROM e ORDER BY ts").unwrap();
    let mut names = Vec::new();
    loop {
        match job.next_event(None).unwrap() {
            Event::Changes(changes) => {
                names.extend(
                    changes
                        .to_arrow()
                        .unwrap()
                        .schema()
                        .fields()
                        .iter()
                        .map(|it| it.name().clone()),
                );
            }
            Event::Finished => break,
            _ => {}
        }
    }
    assert_eq!(names, ["_op", "op"]);
    assert!(job.metrics().iter().all(|it| it.watermark.is_none()));
    assert!(job.metrics().iter().any(|it| it.has_ended));
}
