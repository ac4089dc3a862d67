//! Runs that are stopped from outside.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use cuprobe_record::{Run, Status};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Machine, assert_says};

/// Starts a run, and returns while its second scenario's worker is in a soak that will not end.
fn soaking(machine: &Machine) -> (Child, Pid) {
    let line =
        "bench --quick --soak 600 --out run.json managed/concurrent cublas/soak kernels/transpose";
    let mut command = machine.command(line);
    command.env("TMPDIR", machine.path("")).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut supervisor = command.spawn().unwrap();
    let mut first_line = String::new();
    BufReader::new(supervisor.stderr.take().unwrap()).read_line(&mut first_line).unwrap();
    assert_says(&first_line, &["managed/concurrent-access, round 1: ran"]);

    let is_soaking_for_us = |pid: &i32| {
        let status = status_of(*pid);
        status.contains(&format!("PPid:\t{}\n", supervisor.id()))
            && !status.contains("Threads:\t1\n")
    };
    let worker = eventually(|| {
        let names = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).find(is_soaking_for_us)
    });
    (supervisor, Pid::from_raw(worker).unwrap())
}

fn status_of(pid: i32) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default()
}

fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let mut looks = (0..6000).map(|_| {
        std::thread::sleep(Duration::from_millis(10));
        look()
    });
    looks.find_map(|seen| seen).expect("it did not happen in a minute")
}

fn saved(machine: &Machine) -> (Run, Vec<Status>) {
    let run = cuprobe_record::read(machine.path("run.json")).unwrap();
    let statuses = run.scenarios.iter().map(|result| result.status).collect();
    (run, statuses)
}

#[test]
fn a_stopped_run_keeps_what_had_finished_and_leaves_no_worker() {
    for (signal, exit) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(130)), (Signal::KILL, None)]
    {
        let machine = Machine::healthy();
        let (mut supervisor, worker) = soaking(&machine);
        kill_process(Pid::from_child(&supervisor), signal).unwrap();
        assert_eq!(supervisor.wait().unwrap().code(), exit);

        let (run, statuses) = saved(&machine);
        assert!(run.interrupted);
        assert_eq!(statuses, [Status::Ran]);
        eventually(|| {
            let status = status_of(worker.as_raw_pid());
            (status.is_empty() || status.contains("(zombie)")).then_some(())
        });
    }
}

#[test]
fn a_killed_worker_is_one_crashed_scenario() {
    let machine = Machine::healthy();
    let (mut supervisor, worker) = soaking(&machine);
    kill_process(worker, Signal::KILL).unwrap();
    assert_eq!(supervisor.wait().unwrap().code(), Some(1));

    let (run, statuses) = saved(&machine);
    assert_eq!(statuses, [Status::Ran, Status::Crashed, Status::Ran]);
    assert_says(run.scenarios[1].reason.as_ref().unwrap(), &["SIGKILL"]);
}
