use cuprobe_staging::Stager;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "memcpy/staged",
    revision: 1,
    question: "How fast can pageable data go?",
    method: "`cuprobe_staging::Stager` has worker threads pass chunks through a ring of pinned \
             buffers. It copies 512 MiB each way, beside the driver's own pageable copy and a \
             pinned copy of the same size, all on the wall clock. It is also checked at odd lengths \
             and alignments.",
    rule: "The driver stages a pageable copy through pinned memory. CUDA promises no rate for that.",
    sources: &[source::COPIES],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[Diagnosis::new("staging", &["faster", "no-faster"], staging)],
};

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let bytes = lab.transfer_bytes(512 * MIB, 3)?;
    let (device, pinned) = (gpu.words(Memory::Device, bytes)?, gpu.words(Memory::Pinned, bytes)?);
    let figure = |id: &str| Figure::bandwidth(id, bytes).limit(limits::link(lab.machine));
    let mut stager = Stager::new(&gpu.context)?;
    let host = std::cell::RefCell::new(vec![0u32; bytes / size_of::<u32>()]);

    let prepare_up = || {
        let pattern = Pattern::fresh();
        pattern.write(&mut host.borrow_mut());
        gpu.fill(device.all(), Pattern::POISON).map(|()| pattern)
    };
    let prepare_down = || Pattern::POISON.write(&mut host.borrow_mut());
    let check_host = |it: Pattern| WrongData::unless_none(it.compare(&mut host.borrow_mut()));

    let pattern = prepare_up()?;
    let up = wall_timer(|| stager.to_device(device.all(), &host.borrow()));
    lab.measure(figure("staged-h2d").headline(), up, || gpu.check(device.all(), pattern))?;
    prepare_down();
    let down = wall_timer(|| stager.to_host(&mut host.borrow_mut(), device.all()));
    lab.measure(figure("staged-d2h"), down, || check_host(pattern))?;

    // The driver's copies are too slow for ten samples each.
    let pattern = prepare_up()?;
    let up = wall_timer(|| gpu.stream.upload(device.all(), &host.borrow()));
    let up = Entrant::new(figure("driver-h2d"), up, || gpu.check(device.all(), pattern))?;
    prepare_down();
    let down = wall_timer(|| gpu.stream.download(&mut host.borrow_mut(), device.all()));
    let down = Entrant::new(figure("driver-d2h"), down, || check_host(pattern))?;
    lab.measure_in_turns(vec![up, down])?;

    let copy = Transfer::new(gpu, device.all(), pinned.all())?;
    lab.measure(figure("pinned-h2d"), wall_timer(|| copy.complete(&gpu.stream)), || copy.check())?;

    check_odd_lengths(gpu, &mut stager, device.all().cast())
}

/// Each direction is checked against the driver's own copy, and must leave its neighbours alone.
fn check_odd_lengths(gpu: &Gpu, stager: &mut Stager, device: Span<u8>) -> Result<()> {
    stager.always_stage();
    for len in [0, 1, 4099, (5 * MIB + 13).min(device.len() / 2)] {
        let (around, inside) = (device.slice(0..len + 8), device.slice(3..3 + len));
        let mut expected = vec![0; len + 8];
        fastrand::fill(&mut expected);
        gpu.stream.upload(around, &expected)?;
        fastrand::fill(&mut expected[3..3 + len]);
        stager.to_device(inside, &expected[3..3 + len])?;

        let mut found = vec![0; len + 8];
        gpu.stream.download(&mut found, around)?;
        ensure!(found == expected, "a staged copy of {len} bytes to the device was wrong");
        found[3..3 + len].fill(0);
        stager.to_host(&mut found[3..3 + len], inside)?;
        ensure!(found == expected, "a staged copy of {len} bytes to the host was wrong");
    }
    Ok(())
}

fn staging(seen: &Evidence) -> Option<Verdict> {
    let (up, down) =
        (seen.ratio("staged-h2d", "driver-h2d")?, seen.ratio("staged-d2h", "driver-d2h")?);
    let summary = format!(
        "Staged by several threads, pageable data went to the device at {} ({up:.1} times the \
         driver's rate, and {:.0}% of pinned) and came back at {} ({down:.1} times).",
        seen.show("staged-h2d")?,
        100.0 * seen.ratio("staged-h2d", "pinned-h2d")?,
        seen.show("staged-d2h")?
    );
    Some(if up > 1.3 {
        note("faster", Allows, summary)
            .cause("The driver's own staging is held to the speed of one thread's memcpy.")
            .fix(
                "Where data cannot be pinned, copy it with cuprobe_staging::Stager, or as it does.",
            )
    } else {
        ok("no-faster", Allows, summary)
    })
}
