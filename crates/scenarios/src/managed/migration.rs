use cuprobe_driver::Advice;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "managed/migration",
    revision: 1,
    question: "How fast does managed memory move, on demand and with help?",
    method: "Single shots on the wall clock, each from a known home. A kernel adds to 128 MiB that \
             is on the CPU (on demand, prefetched, or advised to stay there), already on the GPU, \
             or plain device memory. The CPU touches each page to bring it back, with and without a \
             prefetch. Then the CPU and the GPU take turns on one word.",
    rule: "Managed pages move on a fault unless they are prefetched. Prefetching and advice are \
           hints about speed, and need concurrentManagedAccess.",
    sources: &[source::MANAGED],
    needs: &[Need::ManagedMemory],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("demand-paging", &["slower", "level", "no-prefetch"], demand_paging),
        Diagnosis::new("ping-pong", &["thrashes", "cheap"], ping_pong),
    ],
};

const SHOTS: usize = 2;
const PAGE_WORDS: usize = 1024;

fn run(lab: &Lab) -> Result<()> {
    let (gpu, stream) = (&lab.gpu, &lab.gpu.stream);
    let (device, can_prefetch) =
        (gpu.context.device(), gpu.has(Attribute::ConcurrentManagedAccess));
    let bytes = gpu.fit(Memory::Managed, 128 * MIB, 4)?;
    let add =
        |data: Span<u32>| gpu.queue_add(stream, data, 1).and_then(|()| Ok(stream.synchronize()?));
    let touch = |data: Span<u32>| {
        (0..data.len()).step_by(PAGE_WORDS).for_each(|word| _ = data.read(word));
        anyhow::Ok(())
    };
    let prefetch =
        |data: Span<u32>, to| stream.prefetch(data, to).and_then(|()| stream.synchronize());

    for _ in 0..SHOTS {
        for (way, is_prefetched) in [("demand", false), ("prefetch", true)] {
            if is_prefetched && !can_prefetch {
                continue;
            }
            // A fresh allocation, because the driver learns from how pages moved before.
            let (buffer, pattern) = (gpu.words(Memory::Managed, bytes)?, Pattern::fresh());
            let data = buffer.all();
            gpu.fill_on_cpu(data, pattern)?;
            let moved = |to, work: &dyn Fn() -> Result<()>| {
                time(|| {
                    if is_prefetched {
                        prefetch(data, to)?;
                        work()
                    } else {
                        work()
                    }
                })
            };
            let to_gpu = moved(Some(device), &|| add(data))?;
            let resident = time(|| add(data))?;
            let to_cpu = moved(None, &|| touch(data))?;
            WrongData::unless_none(gpu.compare_on_cpu(data, pattern.plus(2))?)?;
            lab.record(Figure::bandwidth(format!("{way}-to-gpu"), bytes), to_gpu);
            lab.record(Figure::bandwidth(format!("{way}-to-cpu"), bytes), to_cpu);
            lab.record(Figure::bandwidth("resident", bytes), resident);
        }

        let mut unmoved = vec![("plain", gpu.words(Memory::Device, bytes)?)];
        if can_prefetch {
            let advised = gpu.words(Memory::Managed, bytes)?;
            advised.advise(Advice::PreferredLocation(None))?;
            advised.advise(Advice::AccessedBy(device))?;
            unmoved.push(("advised-to-stay", advised));
        }
        for (id, buffer) in unmoved {
            let (data, pattern) = (buffer.all(), Pattern::fresh());
            if id == "plain" { gpu.fill(data, pattern) } else { gpu.fill_on_cpu(data, pattern) }?;
            let time = time(|| add(data))?;
            gpu.check(data, pattern.plus(1))?;
            lab.record(Figure::bandwidth(id, bytes), time);
        }
    }

    for (id, memory) in [("ping-pong", Memory::Managed), ("ping-pong-mapped", Memory::MAPPED)] {
        const TURNS: u32 = 50;
        let (buffer, pattern) = (gpu.alloc(memory, 1)?, Pattern::fresh());
        let word = buffer.all();
        gpu.fill_on_cpu(word, pattern)?;
        let turn = || add(word).map(|()| word.write(0, word.read(0).wrapping_add(1)));
        turn()?;
        let time = time(|| (0..TURNS).try_for_each(|_| turn()))?;
        gpu.check(word, pattern.plus(2 * (TURNS + 1)))?;
        lab.record(Figure::microseconds(id).per(TURNS as usize), time);
    }
    Ok(())
}

fn demand_paging(seen: &Evidence) -> Option<Verdict> {
    let summary = format!(
        "Without a prefetch, managed memory went to the GPU at {} and came back at {}.",
        seen.show("demand-to-gpu")?,
        seen.show("demand-to-cpu")?
    );
    if !seen.has(Attribute::ConcurrentManagedAccess) {
        let summary = format!("{summary} cudaMemPrefetchAsync is refused here.");
        return Some(
            note("no-prefetch", Allows, summary)
                .cause("concurrentManagedAccess is 0, as it is on Windows, WSL and Jetson.")
                .fix("Test that attribute before you prefetch, or copy explicitly."),
        );
    }
    let prefetched =
        format!("{} and {}", seen.show("prefetch-to-gpu")?, seen.show("prefetch-to-cpu")?);
    Some(if seen.ratio("prefetch-to-gpu", "demand-to-gpu")? > 2.0 {
        hazard("slower", Allows, summary)
            .cause("Each group of pages moves only after a fault on it.")
            .fix(format!("Call cudaMemPrefetchAsync first ({prefetched} here)."))
    } else {
        ok("level", Allows, format!("{summary} Prefetched, it made {prefetched}."))
    })
}

fn ping_pong(seen: &Evidence) -> Option<Verdict> {
    let summary = format!(
        "When the CPU and the GPU took turns on a managed word, a turn took {}",
        seen.show("ping-pong")?
    );
    let mapped = seen.show("ping-pong-mapped")?;
    Some(if seen.ratio("ping-pong", "ping-pong-mapped")? > 2.0 {
        note("thrashes", Allows, format!("{summary}."))
            .cause_if(seen.has(Attribute::ConcurrentManagedAccess), "Its page moves twice a turn.")
            .fix(format!("Keep small shared data in mapped memory ({mapped} here)."))
    } else {
        ok("cheap", Allows, format!("{summary}, and on a mapped word {mapped}."))
    })
}
