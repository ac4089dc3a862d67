//! Every steady-state measurement as an ordinary criterion benchmark, named `SCENARIO/MEASUREMENT`:
//!
//! ```sh
//! cargo bench --bench scenarios -- memcpy/bandwidth/pinned-h2d
//! ```
//!
//! It all runs in this one process, with no deadline and no findings. For those, use
//! `cargo xtask bench`.

use std::cell::Cell;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use criterion::Criterion;
use cuprobe_driver::Driver;
use cuprobe_driver::cublas::Cublas;
use cuprobe_harness::{Entry, Job, Options, Session};
use cuprobe_sampling::Sampler;
use cuprobe_scenarios::catalogue;

fn main() -> Result<ExitCode> {
    // `cargo test --all-targets` runs this too, without the flag, and must not need a GPU.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let driver = match Driver::load() {
        Ok(driver) => driver,
        Err(why) => {
            eprintln!("error: {why}.\nWithout a GPU, try `cargo xtask bench --simulated`.");
            return Ok(ExitCode::from(3));
        }
    };
    if driver.is_simulated() {
        eprintln!("SIMULATED: no GPU is measured, and the timings below mean nothing.");
    }
    let mut machine = cuprobe_machine::describe(driver, Cublas::load(driver, None).ok().as_ref())?;
    // Tests of GPU pairs can take a machine down, and need the supervisor's care.
    machine.gpus.truncate(1);
    machine.gpus.iter().filter_map(|gpu| gpu.numa_node).for_each(cuprobe_machine::pin_to_node);
    let options = Options { quick: true, ..Options::default() };

    // There are some two hundred measurements, so criterion's eight seconds for each would be an age.
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200));
    let criterion = criterion.measurement_time(Duration::from_secs(1)).nresamples(10_000);
    let mut sampler = Sampler::thorough(criterion.configure_from_args());

    let has_failed = Cell::new(false);
    let mut session = None;
    for scenario in catalogue::all() {
        let report = |entry| match entry {
            Entry::Skipped(reason) => eprintln!("{}: skipped: {reason}", scenario.id),
            Entry::Failed(reason) | Entry::WrongData(reason) => {
                eprintln!("{}: failed: {reason}", scenario.id);
                has_failed.set(true);
            }
            _ => {}
        };
        if let Some(obstacle) = scenario.obstacle(&machine, &options) {
            report(Entry::Skipped(obstacle));
            continue;
        }
        for part in scenario.parts {
            if part.has_own_process() || part.runs_last || !(part.applies)(&machine, &options) {
                continue;
            }
            let (options, machine) = (options.clone(), machine.clone());
            let job = Job {
                scenario: scenario.id.into(),
                part: part.name.into(),
                round: 0,
                options,
                machine,
            };
            Session::run(&mut session, &[scenario], &job, &mut sampler, &report);
        }
    }
    Ok(if has_failed.get() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
