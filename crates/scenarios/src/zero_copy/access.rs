use std::cell::Cell;

use cuprobe_kernels::probe::chase;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "zero-copy/access",
    revision: 1,
    question: "How fast does a kernel read and write host memory, and from what reuse is it better \
               to copy first?",
    method: "A kernel with 16-byte accesses copies 512 MiB from and to mapped memory. One thread \
             follows links 128 bytes apart through 2 MiB of it, from each multiprocessor in turn. \
             Those three keep the best of several takes in each round. Then 32 MiB is read 1 to 8 times, in place and after a copy to the device.",
    rule: "A discrete GPU does not cache mapped memory, so it suits data that is read or \
           written once. On an integrated GPU it saves the copy.",
    sources: &[source::PRACTICES],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[Diagnosis::new("reuse", &["copying-wins", "mapping-suffices"], reuse)],
};

const REUSES: [usize; 4] = [1, 2, 4, 8];

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let bytes = gpu.fit(Memory::Device, lab.transfer_bytes(512 * MIB, 2)?, 8)?;
    let (host, device) = (gpu.words(Memory::MAPPED, bytes)?, gpu.words(Memory::Device, bytes)?);
    for _ in 0..lab.takes(3) {
        for (id, direction) in
            [("kernel-read", Direction::ToDevice), ("kernel-write", Direction::ToHost)]
        {
            let copy = Transfer::between(gpu, (&host, &device), direction, bytes)?;
            let figure = Figure::bandwidth(id, bytes).limit(limits::link(lab.machine)).best_take();
            lab.measure(figure, gpu.device_timer(&gpu.stream, copy.by_kernel()?)?, || {
                copy.check()
            })?;
        }
        time_latency(lab)?;
    }

    let bytes = bytes / 16;
    let scratch = gpu.words(Memory::Device, bytes)?;
    for reads in REUSES {
        let figure =
            |way| Figure::microseconds(format!("{way}/{reads}-reads")).param("bytes", bytes);
        let in_place = Transfer::between(gpu, (&host, &scratch), Direction::ToDevice, bytes)?;
        let read = in_place.by_kernel()?;
        let timer = gpu.device_timer(&gpu.stream, || (0..reads).try_for_each(|_| read()))?;
        lab.measure(figure("in-place"), timer, || in_place.check())?;

        let on_device = Transfer::between(gpu, (&device, &scratch), Direction::ToDevice, bytes)?;
        let up = Transfer::between(gpu, (&host, &device), Direction::ToDevice, bytes)?;
        let read = on_device.by_kernel()?;
        let copy_first =
            || up.queue(&gpu.stream).and_then(|()| (0..reads).try_for_each(|_| read()));
        let timer = gpu.device_timer(&gpu.stream, copy_first)?;
        lab.measure(figure("copied"), timer, || gpu.check(scratch.all(), up.pattern))?;
    }
    Ok(())
}

fn time_latency(lab: &Lab) -> Result<()> {
    const WORDS: usize = 2 * MIB / 4;
    const STRIDE: usize = 128 / 4;
    /// Odd, so that a lost launch cannot leave the position where it should be.
    const HOPS: u32 = 1023;
    let gpu = &lab.gpu;
    let (links, position) = (gpu.alloc(Memory::MAPPED, WORDS)?, gpu.alloc(Memory::Device, 1)?);
    (0..WORDS).for_each(|word| links.all().write(word, ((word + STRIDE) % WORDS) as u32));
    gpu.fill(position.all(), Pattern::constant(1))?;
    let (kernel, launches) = (gpu.kernel(&chase)?, Cell::new(0));
    let timer = gpu.device_timer(&gpu.stream, || {
        let chosen = launches.replace(launches.get() + 1) % gpu.multiprocessors;
        let arguments = (links.const_ptr(), position.ptr(), HOPS, chosen);
        // SAFETY: every link is an index below `WORDS`.
        unsafe { gpu.stream.launch(&kernel, Launch::new(gpu.multiprocessors, 1), arguments) }
    })?;
    let end = || (1 + launches.get() as usize * HOPS as usize * STRIDE) % WORDS;
    let figure = Figure::nanoseconds("latency").per(HOPS as usize).headline().best_take();
    lab.measure(figure, timer, || gpu.check(position.all(), Pattern::constant(end() as u32)))
}

fn reuse(seen: &Evidence) -> Option<Verdict> {
    let id = |way: &str, reads: usize| format!("{way}/{reads}-reads");
    let wins = |&reads: &usize| {
        seen.ratio(&id("in-place", reads), &id("copied", reads)).is_some_and(|it| it > 1.25)
    };
    let rates = format!(
        "A kernel read host memory at {} and wrote it at {}, and one read took {}.",
        seen.show("kernel-read")?,
        seen.show("kernel-write")?,
        seen.show("latency")?
    );
    Some(match REUSES.into_iter().find(wins) {
        Some(reads) => note(
            "copying-wins",
            Allows,
            format!("{rates} Copying first won from {reads} reads on."),
        )
        .cause("Every read of mapped memory crosses the link again.")
        .fix(format!(
            "Copy data that is read that often ({} here, against {} in place).",
            seen.show(&id("copied", reads))?,
            seen.show(&id("in-place", reads))?
        )),
        None => {
            ok("mapping-suffices", Allows, format!("{rates} Copying first did not win in 8 reads."))
        }
    })
}
