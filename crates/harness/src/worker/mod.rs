//! Workers: the processes that do everything that touches CUDA.
//!
//! A worker is the supervisor's own program, started as `PROGRAM worker FOLDER`. A program that
//! uses a [`Supervisor`](crate::supervisor::Supervisor) must answer that by calling [`serve`].

mod describe;
mod disturbance;
pub(crate) mod protocol;
mod session;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use cuprobe_driver::calls::Board;

use self::protocol::{BOARD_FILE, REPLY_FILE, Reply, Task};
pub use self::session::Session;
use crate::instruments::MORE_THREADS;
use crate::lab::{Entry, IS_STOPPING, Job, Sample};
use crate::scenario::Scenario;

/// How long a client of MPS gets to finish its work once it has been told to stop. One that is
/// killed with work in flight can break the server for its other clients.
pub(crate) const MPS_GRACE: Duration = Duration::from_secs(20);

static IS_SERVING: AtomicBool = AtomicBool::new(false);

/// Whether this process is a worker, and so of a program that can be started as one.
pub(crate) fn is_serving() -> bool {
    IS_SERVING.load(Relaxed)
}

/// Does tasks for the supervisor that made `folder`, until that supervisor has no more or has gone.
/// `new_sampler` is told whether the run is a quick one.
pub fn serve<S: Sample>(
    folder: &Path,
    scenarios: &[&Scenario],
    new_sampler: fn(bool) -> S,
) -> Result<()> {
    let replies = File::options().append(true).open(folder.join(REPLY_FILE));
    let replies = Arc::new(replies.context("`worker` is only for `cuprobe bench` to run")?);
    Board::open(&folder.join(BOARD_FILE))?.publish();
    report_panics(Arc::clone(&replies));
    name_this_process();
    IS_SERVING.store(true, Relaxed);
    // Whoever was writing, be it the driver for its cache, would fail in a way of its own.
    #[cfg(unix)]
    signal_hook::flag::register_conditional_shutdown(
        libc::SIGXFSZ,
        protocol::FILE_TOO_LARGE,
        Arc::new(true.into()),
    )?;
    let refuse = |error: &dyn std::error::Error| {
        send(&replies, &Reply::Refused(format!("cannot start a thread ({error}). {MORE_THREADS}")));
    };
    let tasks = read_tasks().inspect_err(|error| refuse(error))?;

    let (mut session, mut sampler) = (None, None);
    for line in tasks {
        match serde_json::from_str(&line)? {
            Task::Enumerate { asks_for_users } => {
                send(&replies, &describe::enumerate(asks_for_users))
            }
            Task::DescribeFromOutside => send(&replies, &describe::from_outside()),
            Task::Describe(options) => send(&replies, &describe::describe(&options, &mut session)),
            Task::Measure(job) => {
                if sampler.is_none() {
                    prepare_to_measure(&job).inspect_err(|error| refuse(error))?;
                }
                let sampler = sampler.get_or_insert_with(|| new_sampler(job.options.quick));
                let report = |entry| send(&replies, &Reply::Entry(entry));
                Session::run(&mut session, scenarios, &job, sampler, &report);
            }
        }
    }
    // Ending the process frees the context sooner than releasing it piece by piece does.
    std::mem::forget(session);
    Ok(())
}

fn prepare_to_measure(job: &Job) -> Result<(), rayon::ThreadPoolBuildError> {
    cuprobe_machine::apply_pinned_limit(&job.machine);
    if let Some(node) = job.machine.gpus.first().and_then(|gpu| gpu.numa_node) {
        cuprobe_machine::pin_to_node(node);
    }
    // These threads write and check test data. They start here, so they keep to that node too.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(16);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()
}

/// Reads tasks on a thread of its own. That thread also ends a worker which is still busy, or stuck,
/// once the supervisor has closed its input or died.
fn read_tasks() -> std::io::Result<mpsc::Receiver<String>> {
    let (sender, tasks) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let _ = std::io::stdin().lines().map_while(Result::ok).try_for_each(|it| sender.send(it));
        IS_STOPPING.store(true, Relaxed);
        drop(sender);
        std::thread::sleep(if cuprobe_machine::is_mps_on() { MPS_GRACE } else { MPS_GRACE / 10 });
        // An orderly exit would run the driver's handlers, which can hang.
        #[cfg(unix)]
        let _ = rustix::process::kill_current_process_group(rustix::process::Signal::KILL);
        std::process::abort();
    })?;
    Ok(tasks)
}

fn report_panics(replies: Arc<File>) {
    std::panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        send(&replies, &Reply::Entry(Entry::Failed(format!("it panicked: {message}"))));
        let _ = writeln!(std::io::stderr(), "{panic}");
        // Unwinding would wait for other threads, which may be waiting for this one.
        std::process::exit(1);
    }));
}

/// It was started as `/proc/self/exe`, and would be called `exe` in `top`.
fn name_this_process() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(c"cuprobe");
}

fn send(mut replies: &File, reply: &Reply) {
    let line = serde_json::to_string(reply).map_err(std::io::Error::from);
    if line.and_then(|line| replies.write_all((line + "\n").as_bytes())).is_err() {
        // The supervisor finds out for itself that the folder is full.
        std::process::exit(1);
    }
}
