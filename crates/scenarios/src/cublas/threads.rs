use std::sync::{Mutex, PoisonError};

use cuprobe_driver::cublas::Handle;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "cublas/threads",
    revision: 1,
    question: "How do small cuBLAS calls scale over threads, with a handle each, one shared handle, \
               or one behind a mutex?",
    method: "From 1 to 16 threads each make 100 calls and wait for each: SDOT on 65,536 floats, and \
             SGEMM on 48×48. Every handle keeps one stream. The inputs are small whole numbers that \
             differ by thread, so every result is checked exactly. Each burst gives total \
             throughput, and the median and 99th percentile of the time in a call.",
    rule: "cuBLAS is thread-safe, even on one handle. Sharing a handle is discouraged.",
    sources: &[source::CUBLAS],
    needs: &[Need::Cublas],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("own-handles", &["contends", "scales"], own_handles),
        Diagnosis::new("one-handle", &["slower", "level"], one_handle),
    ],
};

const CALLS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Own,
    Shared,
    Mutex,
}

struct Lane {
    handle: Handle,
    stream: Stream,
    work: BlasWork,
}

fn run(lab: &Lab) -> Result<()> {
    let (gpu, cublas) = (&lab.gpu, lab.cublas()?);
    let new_lane = |_| -> Result<Lane> {
        let (handle, stream) =
            (cublas.handle(&gpu.context)?, gpu.new_stream(StreamKind::NonBlocking)?);
        handle.set_stream(&stream)?;
        Ok(Lane { handle, stream, work: BlasWork::new(gpu, CALLS)? })
    };
    let lanes = (0..MOST_THREADS).map(new_lane).collect::<Result<Vec<_>>>()?;
    let lock = Mutex::new(());
    // The first burst of products in a process is several times slower than any later one.
    let warm_up = |lane: &mut &Lane, call| lane.work.queue_sgemm(&lane.handle, call);
    Burst::run(&lanes, CALLS, warm_up, |lane| Ok(lane.stream.synchronize()?))?;

    for (name, sharing) in
        [("own", Sharing::Own), ("shared", Sharing::Shared), ("mutex", Sharing::Mutex)]
    {
        // Makes one call with the handle and stream that this way of sharing gives a thread.
        let with_handle = |lane: &Lane, call: &dyn Fn(&Lane) -> Result<()>| {
            let _turn = (sharing == Sharing::Mutex)
                .then(|| lock.lock().unwrap_or_else(PoisonError::into_inner));
            call(if sharing == Sharing::Own { lane } else { &lanes[0] })
        };
        for threads in THREAD_COUNTS {
            let lanes = &lanes[..threads];
            let sdot = |lane: &mut &Lane, _| with_handle(lane, &|via| lane.work.sdot(&via.handle));
            Burst::run(lanes, CALLS, sdot, |_| Ok(()))?.record(lab, &format!("sdot-{name}"));

            lanes.iter().try_for_each(|lane| lane.work.queue_poison(&gpu.stream))?;
            gpu.stream.synchronize()?;
            let sgemm = |lane: &mut &Lane, call| {
                with_handle(lane, &|via| {
                    lane.work.queue_sgemm(&via.handle, call)?;
                    Ok(via.stream.synchronize()?)
                })
            };
            let burst = Burst::run(lanes, CALLS, sgemm, |_| Ok(()))?;
            lanes.iter().try_for_each(|lane| lane.work.check_products(&gpu.stream))?;
            burst.record(lab, &format!("sgemm-{name}"));
        }
    }
    Ok(())
}

fn own_handles(seen: &Evidence) -> Option<Verdict> {
    let gain = seen.ratio("sdot-own-rate/10", "sdot-own-rate/1")?;
    let summary = format!(
        "With a handle each, cublasSdot took {} alone and {} among ten threads, which together \
         made {gain:.1} times as many calls. Every result was right.",
        seen.show("sdot-own-p50/1")?,
        seen.show("sdot-own-p50/10")?
    );
    Some(if gain < 7.0 {
        note("contends", Allows, summary)
            .cause(seen.suspect_for_contention())
            .fix("Make fewer and larger calls, or use the batched routines.")
    } else {
        ok("scales", Allows, summary)
    })
}

fn one_handle(seen: &Evidence) -> Option<Verdict> {
    let figures = |way: &str| {
        let show = |what: &str| seen.show(&format!("sdot-{way}-{what}/10"));
        Some(format!(
            "{}, median {}, 99th percentile {}",
            show("rate")?,
            show("p50")?,
            show("p99")?
        ))
    };
    let summary = format!(
        "Ten threads calling cublasSdot on one handle behind a mutex made {}. Without the mutex \
         they made {}.",
        figures("mutex")?,
        seen.show("sdot-shared-rate/10")?
    );
    Some(if seen.ratio("sdot-own-rate/10", "sdot-mutex-rate/10")? > 1.5 {
        note("slower", Allows, summary)
            .cause(
                "Calls on one handle take turns, and the wait shows in the tail, not the median.",
            )
            .fix(format!("Give each thread a handle and a stream ({} here).", figures("own")?))
    } else {
        ok("level", Allows, summary)
    })
}
