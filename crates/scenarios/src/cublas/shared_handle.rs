use std::sync::Barrier;

use cuprobe_driver::cublas::{Handle, Shape};

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "cublas/shared-handle",
    revision: 1,
    question: "Can a call on a shared handle land on another thread's stream? Are results bit-equal \
               across streams?",
    method: "Barriers force this order: A sets its stream, B sets its own, and A calls SDOT. B's \
             stream is held, so if A's result does not come during the hold, the call is behind it. \
             The control gives each a handle. Then one SDOT and one SGEMM on random data run on \
             four streams, with one handle and with a handle each, and the bits are compared. No \
             user workspace is set, since sharing one can hang the GPU.",
    rule: "A handle has one stream, so threads that share it must serialise cublasSetStream \
           with the call. Bit-equal results are not promised while several streams are active, \
           unless each has its own handle or workspace, or CUBLAS_WORKSPACE_CONFIG is set.",
    sources: &[source::CUBLAS],
    needs: &[Need::Cublas],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("wrong-stream", &["observed", "not-observed", "masked"], wrong_stream),
        Diagnosis::new("bit-differences", &["observed", "not-observed"], bit_differences),
    ],
};

const STREAMS: usize = 4;

fn run(lab: &Lab) -> Result<()> {
    let (gpu, cublas) = (&lab.gpu, lab.cublas()?);
    let streams = gpu.new_streams(StreamKind::NonBlocking, STREAMS)?;
    let handles =
        streams.iter().map(|_| cublas.handle(&gpu.context)).collect::<Result<Vec<_>, _>>()?;
    let (shared, own) = (vec![&handles[0]; STREAMS], handles.iter().collect::<Vec<_>>());
    for (name, handles) in [("one-handle", shared), ("own-handles", own)] {
        lab.observe(format!("bits-differ/{name}"), bits_differ(gpu, &handles, &streams)?);
        if !lab.launches_block() {
            let work = BlasWork::new(gpu, 0)?;
            // A first run, whose hold ends at once, loads the kernels and the workspaces.
            interleave(gpu, gpu.hold.trial(Duration::ZERO), &work, &handles, &streams)?;
            for _ in 0..3 {
                let came = gpu
                    .hold
                    .patiently(|trial| interleave(gpu, trial, &work, &handles, &streams))?;
                lab.observe(format!("behind-hold/{name}"), !came);
            }
        }
    }
    Ok(())
}

/// Whether A's result came while B's stream was held.
fn interleave(
    gpu: &Gpu,
    trial: Trial,
    work: &BlasWork,
    handles: &[&Handle],
    streams: &[Stream],
) -> Result<bool> {
    let result = gpu.alloc::<f32>(Memory::MAPPED, 1)?;
    let (slot, barrier) = (result.all(), Barrier::new(2));
    slot.write(0, f32::NAN);
    trial.start(&streams[1])?;
    in_threads(
        [0, 1],
        |_| Ok(()),
        |&mut thread| {
            let set_own_stream = || handles[thread].set_stream(&streams[thread]);
            let first = if thread == 0 { set_own_stream() } else { Ok(()) };
            barrier.wait();
            let second = if thread == 1 { set_own_stream() } else { Ok(()) };
            barrier.wait();
            first.and(second)?;
            if thread == 0 {
                work.queue_sdot(handles[0], slot)?;
                streams[0].synchronize()?;
            }
            Ok(())
        },
    )?;
    let came = trial.wait_until(|| Ok(!slot.read(0).is_nan()))?;
    trial.finish()?;
    work.check_dot(slot.read(0)).map(|()| came)
}

fn bits_differ(gpu: &Gpu, handles: &[&Handle], streams: &[Stream]) -> Result<bool> {
    const SHAPE: Shape = Shape { m: 32, n: 32, k: 8192 };
    const CELLS: usize = SHAPE.m * SHAPE.n;
    let (a, b) = (Input::new(gpu, SHAPE.m * SHAPE.k)?, Input::new(gpu, SHAPE.k * SHAPE.n)?);
    let outputs =
        streams.iter().map(|_| Output::new(gpu, CELLS + 1)).collect::<Result<Vec<_>>>()?;
    for ((handle, stream), output) in handles.iter().zip(streams).zip(&outputs) {
        handle.set_stream(stream)?;
        handle.sgemm(SHAPE, 1.0, output.all().slice(0..CELLS), a.all(), b.all())?;
        handle.sdot_into(output.all().slice(CELLS..CELLS + 1), a.all(), b.all())?;
    }
    let bits = |output: &Output| Ok(output.to_vec()?.into_iter().map(f32::to_bits).collect());
    let answers = outputs.iter().map(bits).collect::<Result<Vec<Vec<u32>>>>()?;
    // Results may differ in their last bits, but each must still be right.
    let reference = |cell: usize| match cell {
        CELLS => (0..a.all().len()).map(|index| a.at(index) * b.at(index)).sum(),
        _ => a.product_at(&b, SHAPE, cell),
    };
    let mut distinct: Vec<usize> = (0..answers.len()).collect();
    distinct.dedup_by_key(|index| &answers[*index]);
    distinct.iter().try_for_each(|&index| outputs[index].check(1e-2, reference))?;
    Ok(distinct.len() > 1)
}

fn wrong_stream(seen: &Evidence) -> Option<Verdict> {
    if seen.launches_block() {
        let verdict = note("masked", Allows, "No stream can be held, so the race cannot be shown.");
        return Some(seen.blame_blocking_launches(verdict, ""));
    }
    let (shared, own) =
        (seen.tally("behind-hold/one-handle")?, seen.tally("behind-hold/own-handles")?);
    let fix = format!("Give each thread its own handle ({own} here).");
    Some(if own.mostly() {
        note("masked", Allows, "A call waited behind another stream even on a handle of its own.")
    } else if shared.mostly() {
        let summary = format!(
            "On a shared handle, one thread's cublasSdot ran on another thread's stream, so its own \
             cudaStreamSynchronize returned before the result ({shared} forced trials)."
        );
        hazard("observed", Allows, summary)
            .cause("The handle keeps the stream that was set last.")
            .fix(fix)
    } else {
        let summary = format!(
            "A shared handle's call waited on the other stream in {shared} trials. It is still a race."
        );
        note("not-observed", Allows, summary).fix(fix)
    })
}

fn bit_differences(seen: &Evidence) -> Option<Verdict> {
    let (shared, own) =
        (seen.tally("bits-differ/one-handle")?, seen.tally("bits-differ/own-handles")?);
    let summary = format!(
        "The same SDOT and SGEMM on {STREAMS} streams gave different bits in {shared} trials with \
         one handle, and in {own} with a handle each."
    );
    Some(if shared.ever() || own.ever() {
        hazard("observed", Allows, summary)
            .cause_if(
                !own.ever(),
                "Streams that share a handle's workspace can get different algorithms.",
            )
            .fix("Use a handle for each stream, or set CUBLAS_WORKSPACE_CONFIG=:4096:8.")
    } else {
        note("not-observed", Allows, format!("{summary} With one handle, that is not promised."))
    })
}
