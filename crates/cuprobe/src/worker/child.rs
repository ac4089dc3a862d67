//! The worker's own side.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use cuprobe_driver::calls::Board;
use cuprobe_scenarios::{Entry, Lab, Sampler};

use super::{BOARD_FILE, REPLY_FILE, Reply, TASK_FILE, Task, probe};
use crate::exit::Exit;

/// Does the task in `folder`.
pub(crate) fn serve(folder: &Path) -> Result<Exit> {
    let task =
        fs::read(folder.join(TASK_FILE)).context("`worker` is only for `cuprobe bench` to run")?;
    let task: Task = serde_json::from_slice(&task)?;
    end_with_supervisor();
    Board::open(&folder.join(BOARD_FILE))?.publish();
    let replies =
        Arc::new(File::options().append(true).create(true).open(folder.join(REPLY_FILE))?);

    let for_panics = Arc::clone(&replies);
    std::panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        send(&for_panics, &Reply::Entry(Entry::Failed(format!("it panicked: {message}"))));
        eprintln!("{panic}");
        // Unwinding would wait for other threads, which may be waiting for this one.
        std::process::exit(Exit::Fault as i32);
    }));

    match task {
        Task::Enumerate => send(&replies, &probe::enumerate()),
        Task::Describe(options) => send(&replies, &probe::describe(&options)),
        Task::Measure(job) => {
            if let Some(node) = job.machine.gpus.first().and_then(|gpu| gpu.numa_node) {
                cuprobe_machine::pin_to_node(node);
            }
            let mut sampler = Sampler::brief(job.options.quick);
            Lab::run(&job, &mut sampler, &|entry| send(&replies, &Reply::Entry(entry)));
        }
    }
    Ok(Exit::Fine)
}

fn send(mut replies: &File, reply: &Reply) {
    let line = serde_json::to_string(reply).map_err(std::io::Error::from);
    if let Err(error) = line.and_then(|line| replies.write_all((line + "\n").as_bytes())) {
        eprintln!("cannot write to the temporary folder: {error}");
        std::process::exit(Exit::Fault as i32);
    }
}

/// The supervisor holds our standard input open for as long as it lives.
fn end_with_supervisor() {
    // This works even on a process that has been stopped.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        // An orderly exit would run the driver's handlers, which can hang.
        std::process::abort();
    });
}
