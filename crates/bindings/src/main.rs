//! The same CUDA work through raw cudarc, safe cudarc, cust and cublas-sys, in one context.
//!
//! `bindings/overhead` starts this program with the path of a PTX file, and asks for timings a line
//! at a time:
//!
//! | it reads | it does | it prints |
//! |---|---|---|
//! | | sets up device 0 and warms every task | `ready` |
//! | `TASK COUNT` | runs the task that often | `ok NANOSECONDS` |
//! | `check TASK` | runs the task on fresh data | `ok 0`, or `wrong` and the first bad element |
//!
//! Any failure is `error` and its text.

mod raw_cudarc;
mod safe_cudarc;
mod tasks;
mod with_cublas_sys;
mod with_cust;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use cudarc::driver::CudaContext;

use tasks::{Copying, Dot, Launching, Task};

const WARM_UP_RUNS: u64 = 16;

type Tasks = [(&'static str, Box<dyn Task>)];

fn main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Nobody is left to tell if this fails too.
            let _ = writeln!(io::stdout(), "error {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<()> {
    let path = std::env::args_os().nth(1).context("usage: cuprobe-bindings PTX-FILE")?;
    let ptx = std::fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}", path.display()))?;

    // This makes the device's primary context current, and every binding works in that.
    let context = CudaContext::new(0).context("cannot open device 0")?;
    let mut tasks: [(_, Box<dyn Task>); _] = [
        ("launch-raw", Box::new(Launching(raw_cudarc::Work::new(&ptx)?))),
        ("launch-safe", Box::new(Launching(safe_cudarc::Work::new(&context, &ptx)?))),
        ("launch-cust", Box::new(Launching(with_cust::Work::new(&ptx)?))),
        ("copy-raw", Box::new(Copying(raw_cudarc::Work::new(&ptx)?))),
        ("copy-safe", Box::new(Copying(safe_cudarc::Work::new(&context, &ptx)?))),
        ("copy-cust", Box::new(Copying(with_cust::Work::new(&ptx)?))),
        ("sdot-raw", Box::new(Dot(raw_cudarc::Blas::new()?))),
        ("sdot-safe", Box::new(Dot(safe_cudarc::Blas::new(&context)?))),
        ("sdot-cublas-sys", Box::new(Dot(with_cublas_sys::Blas::new()?))),
    ];
    for (name, task) in &mut tasks {
        // The check fills the operands. Its verdict is given when it is asked for.
        task.check().and_then(|_| task.time(WARM_UP_RUNS)).context(*name)?;
    }

    writeln!(io::stdout(), "ready")?;
    for request in io::stdin().lines() {
        let reply = answer(&mut tasks, &request?).unwrap_or_else(|e| format!("error {e:#}"));
        writeln!(io::stdout(), "{reply}")?;
    }
    Ok(())
}

fn answer(tasks: &mut Tasks, request: &str) -> Result<String> {
    match request.split_whitespace().collect::<Vec<_>>()[..] {
        ["check", name] => Ok(match find(tasks, name)?.check()? {
            None => "ok 0".to_owned(),
            Some(first_bad) => format!("wrong {first_bad}"),
        }),
        [name, count] => {
            let count = count.parse().with_context(|| format!("{count:?} is not a count"))?;
            Ok(format!("ok {}", find(tasks, name)?.time(count)?.as_nanos()))
        }
        _ => bail!("expected `TASK COUNT` or `check TASK`, not {request:?}"),
    }
}

fn find<'a>(tasks: &'a mut Tasks, name: &str) -> Result<&'a mut dyn Task> {
    match tasks.iter().position(|(known, _)| *known == name) {
        Some(index) => Ok(tasks[index].1.as_mut()),
        None => {
            let known: Vec<_> = tasks.iter().map(|(known, _)| *known).collect();
            bail!("there is no task {name:?}; there are {}", known.join(", "))
        }
    }
}
