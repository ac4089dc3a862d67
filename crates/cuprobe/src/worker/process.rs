//! The supervisor's side: starting a worker, watching it, and making sure that it ends.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuprobe_driver::calls::{Board, ThreadState};
use cuprobe_record::ThreadCall;

use super::{BOARD_FILE, REPLY_FILE, Reply, TASK_FILE, Task};

const ERROR_FILE: &str = "stderr";
const CRITERION_CHATTER: [&str; 2] = ["Benchmarking ", "Warning: Unable to complete"];
const POLL: Duration = Duration::from_millis(5);
/// A process that is stuck in the kernel cannot be killed, and must not take the run with it.
const REAPING: Duration = Duration::from_secs(10);

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Starts workers.
#[derive(Clone)]
pub(crate) struct Launcher {
    /// What workers get as `CUDA_VISIBLE_DEVICES`, in place of our own.
    visible: Option<String>,
}

/// Why a worker is gone.
pub(crate) enum Ending {
    Exited(ExitStatus),
    TimedOut,
    /// The user stopped the run.
    Interrupted,
}

/// What a worker left behind.
pub(crate) struct Outcome {
    pub(crate) ending: Ending,
    pub(crate) replies: Vec<Reply>,
    /// Where its threads were at the end.
    pub(crate) threads: Vec<ThreadCall>,
    /// What it, the driver or cuBLAS wrote to standard error.
    pub(crate) last_words: Vec<String>,
}

impl Launcher {
    /// Also has Ctrl-C and termination signals end the current worker, and not the supervisor.
    pub(crate) fn new() -> Result<Self> {
        ctrlc::set_handler(|| IS_INTERRUPTED.store(true, SeqCst))?;
        Ok(Self { visible: None })
    }

    /// One whose workers see only these of the GPUs that we see, in this order.
    pub(crate) fn narrowed_to(&self, devices: &[usize]) -> Self {
        let ours = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
        let entry = |&device: &usize| match ours.split(',').nth(device).map(str::trim) {
            Some(entry) if !entry.is_empty() => entry.to_owned(),
            _ => device.to_string(),
        };
        Self { visible: Some(devices.iter().map(entry).collect::<Vec<_>>().join(",")) }
    }

    /// Runs a task in a fresh process, for at most `deadline`.
    pub(crate) fn run(
        &self,
        task: &Task,
        environment: &[(&str, &str)],
        deadline: Duration,
    ) -> Result<Outcome> {
        let folder = tempfile::Builder::new().prefix("cuprobe-").tempdir();
        let folder =
            folder.context("cannot make a temporary folder; set TMPDIR to a writable one")?;
        let file = |name| folder.path().join(name);
        fs::write(file(TASK_FILE), serde_json::to_vec(task)?)?;
        let mut watch = Watch { board: Board::open(&file(BOARD_FILE))?, threads: Vec::new() };

        let mut command = self.command(folder.path())?;
        let child = command.envs(environment.iter().copied()).spawn();
        let mut worker = Worker(child.context("cannot start a worker")?);
        let start = Instant::now();
        let ending = loop {
            let status = worker.0.try_wait()?;
            watch.update();
            match status {
                // A scheduler signals every process of a job, so this may be why it exited.
                _ if IS_INTERRUPTED.load(SeqCst) => break Ending::Interrupted,
                Some(status) => break Ending::Exited(status),
                None if start.elapsed() > deadline => break Ending::TimedOut,
                None => std::thread::sleep(POLL),
            }
        };
        let threads = watch.calls();
        drop(worker);

        let read =
            |name| String::from_utf8_lossy(&fs::read(file(name)).unwrap_or_default()).into_owned();
        // A worker that was killed can leave half a line.
        let replies =
            read(REPLY_FILE).lines().map_while(|line| serde_json::from_str(line).ok()).collect();
        let is_news = |line: &&str| {
            !line.is_empty() && !CRITERION_CHATTER.iter().any(|it| line.starts_with(it))
        };
        let last_words =
            read(ERROR_FILE).lines().filter(is_news).take(8).map(str::to_owned).collect();
        Ok(Outcome { ending, replies, threads, last_words })
    }

    fn command(&self, folder: &Path) -> Result<Command> {
        let mut command = Command::new(own_executable()?);
        command.arg("worker").arg(folder);
        command.env("CRITERION_HOME", folder.join("criterion")).env_remove("CARGO_CRITERION_PORT");
        command.envs(self.visible.iter().map(|visible| ("CUDA_VISIBLE_DEVICES", visible)));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(folder.join(ERROR_FILE))?);
        // A group of its own keeps Ctrl-C from it, and lets us end its children with it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Ok(command)
    }
}

/// Asked once: after a rebuild has replaced the file, Linux gives a name that no longer exists.
fn own_executable() -> Result<&'static Path> {
    static PATH: std::sync::OnceLock<Option<std::path::PathBuf>> = std::sync::OnceLock::new();
    PATH.get_or_init(|| std::env::current_exe().ok())
        .as_deref()
        .context("cannot find cuprobe's own file")
}

/// A worker that is killed and reaped when it is dropped.
struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        #[cfg(unix)]
        {
            use rustix::process::{Pid, Signal, kill_process_group};
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        }
        let _ = self.0.kill();
        let start = Instant::now();
        while matches!(self.0.try_wait(), Ok(None)) && start.elapsed() < REAPING {
            std::thread::sleep(POLL);
        }
    }
}

/// Keeps track of how long each thread has been where it is.
struct Watch {
    board: Board,
    threads: Vec<(ThreadState, Instant)>,
}

impl Watch {
    fn update(&mut self) {
        let since = |state: &ThreadState| {
            let unchanged = self.threads.iter().find(|(known, _)| known == state);
            unchanged.map_or_else(Instant::now, |&(_, since)| since)
        };
        self.threads =
            self.board.threads().into_iter().map(|state| (state.clone(), since(&state))).collect();
    }

    fn calls(&self) -> Vec<ThreadCall> {
        let call = |(state, since): &(ThreadState, Instant)| ThreadCall {
            thread: state.thread.clone(),
            call: state.call.map(str::to_owned),
            seconds: (since.elapsed().as_secs_f64() * 10.0).round() / 10.0,
        };
        let mut calls: Vec<_> = self.threads.iter().map(call).collect();
        calls.sort_by_key(|call| (call.thread.len(), call.thread.clone()));
        calls
    }
}
