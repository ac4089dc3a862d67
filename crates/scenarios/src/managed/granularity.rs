use cuprobe_kernels::probe::walk_pages;

use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "managed/granularity",
    revision: 1,
    question: "How much managed memory moves on one touch, and what do many small allocations cost?",
    method: "Data is left on one side, and the other reads one word from each 4 KiB page in order, \
             timing each read. The distance from the first fault of a 2 MiB block to the next is \
             what that touch moved. A fault is a read that takes over 6 µs. Then 256 \
             allocations of 4 KiB are made, used once on each side and freed, beside one \
             allocation of the same total size.",
    rule: "The size of a migration is the driver's choice, and may be more than the page that was \
           touched.",
    sources: &[source::MANAGED],
    needs: &[Need::ManagedMemory],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("one-touch", &["moves-more", "moves-one-page", "no-faults"], one_touch),
        Diagnosis::new("small-allocations", &["costlier", "level"], small_allocations),
    ],
};

const PAGE: usize = 4 * KIB;
const PAGE_WORDS: usize = PAGE / 4;
const BLOCK_PAGES: usize = 2 * MIB / PAGE;
const SMALL_ALLOCATIONS: usize = 256;

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let pages = gpu.fit(Memory::Managed, 16 * MIB, 2)? / PAGE;
    for side in ["gpu", "cpu"] {
        let (buffer, pattern) = (gpu.words(Memory::Managed, pages * PAGE)?, Pattern::fresh());
        let reads = if side == "gpu" {
            gpu.fill_on_cpu(buffer.all(), pattern)?;
            walk_on_gpu(gpu, buffer.all(), pages)?
        } else {
            gpu.fill(buffer.all(), pattern)?;
            walk_on_cpu(buffer.all(), pages)
        };
        let mut values: Vec<u32> = reads.iter().map(|&[value, _]| value).collect();
        WrongData::unless_none(pattern.every(PAGE_WORDS).compare(&mut values))?;
        for moved in pages_moved(&reads.iter().map(|&[_, time]| time).collect::<Vec<_>>()) {
            lab.observe(format!("faulted/{side}"), moved.is_some());
            if let Some(pages) = moved {
                lab.record_value(
                    Figure::fact(format!("{side}-touch"), "KiB"),
                    (pages * PAGE / KIB) as f64,
                );
            }
        }
    }

    for (id, count) in [("many-small", SMALL_ALLOCATIONS), ("one-large", 1)].repeat(2) {
        lab.record(Figure::microseconds(id), allocate_use_and_free(gpu, count)?);
    }
    Ok(())
}

/// Each page's first word, and the nanoseconds that reading it took.
fn walk_on_gpu(gpu: &Gpu, words: Span<u32>, pages: usize) -> Result<Vec<[u32; 2]>> {
    let (results, kernel) =
        (gpu.alloc::<[u32; 2]>(Memory::Device, pages)?, gpu.kernel(&walk_pages)?);
    let arguments = (words.const_ptr(), pages, PAGE_WORDS, results.ptr().cast());
    // SAFETY: there are this many pages, and a pair of words for each.
    unsafe { gpu.stream.launch(&kernel, Launch::new(1, 1), arguments) }?;
    let mut reads = vec![[0; 2]; pages];
    gpu.stream.download(&mut reads, results.all())?;
    Ok(reads)
}

fn walk_on_cpu(words: Span<u32>, pages: usize) -> Vec<[u32; 2]> {
    let read = |page: usize| {
        let start = Instant::now();
        [words.read(page * PAGE_WORDS), start.elapsed().as_nanos() as u32]
    };
    (0..pages).map(read).collect()
}

/// For each block whose first read faulted, the pages up to the next fault.
fn pages_moved(nanoseconds: &[u32]) -> Vec<Option<usize>> {
    /// A read across the link takes under 2 µs, and a migration takes over 10.
    const FAULT: u32 = 6000;
    let moved = |block: &[u32]| {
        (block[0] > FAULT).then(|| 1 + block[1..].iter().take_while(|&&time| time <= FAULT).count())
    };
    nanoseconds.chunks(BLOCK_PAGES).map(moved).collect()
}

/// The life of 1 MiB in `count` allocations, with the same launches either way.
fn allocate_use_and_free(gpu: &Gpu, count: usize) -> Result<Duration> {
    let (pattern, pages_each) = (Pattern::fresh(), SMALL_ALLOCATIONS / count);
    let start = Instant::now();
    let buffers = (0..count).map(|_| gpu.words(Memory::Managed, pages_each * PAGE));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let page = |page: usize| {
        let first = page % pages_each * PAGE_WORDS;
        buffers[page / pages_each].slice(first..first + 1)
    };
    (0..SMALL_ALLOCATIONS).for_each(|index| page(index).write(0, pattern.at(index)));
    (0..SMALL_ALLOCATIONS).try_for_each(|index| gpu.queue_add(&gpu.stream, page(index), 1))?;
    gpu.context.synchronize()?;
    let mut sums: Vec<u32> = (0..SMALL_ALLOCATIONS).map(|index| page(index).read(0)).collect();
    drop(buffers);
    let time = start.elapsed();
    WrongData::unless_none(pattern.plus(1).compare(&mut sums)).map(|()| time)
}

fn one_touch(seen: &Evidence) -> Option<Verdict> {
    let moved = |side: &str| -> Option<Option<f64>> {
        let has_faults = seen.tally(&format!("faulted/{side}"))?.mostly();
        Some(seen.median(&format!("{side}-touch")).filter(|_| has_faults))
    };
    let (gpu, cpu) = (moved("gpu")?, moved("cpu")?);
    let say = |kibibytes: Option<f64>| {
        kibibytes.map_or("took no fault".into(), |it| format!("moved {it:.0} KiB"))
    };
    let summary = format!("One touch by the GPU {}, and one by the CPU {}.", say(gpu), say(cpu));
    Some(match gpu.into_iter().chain(cpu).reduce(f64::max) {
        None => ok("no-faults", Allows, summary),
        Some(most) if most <= (PAGE / KIB) as f64 => ok("moves-one-page", Allows, summary),
        Some(most) => note("moves-more", Allows, summary)
            .cause("Suspected: the driver moves a page's neighbours with it.")
            .fix(format!(
                "Keep what the CPU and the GPU use at the same time {most:.0} KiB apart."
            )),
    })
}

fn small_allocations(seen: &Evidence) -> Option<Verdict> {
    let summary = format!(
        "{SMALL_ALLOCATIONS} managed allocations of 4 KiB took {} to make, use once and free",
        seen.show("many-small")?
    );
    let one = seen.show("one-large")?;
    Some(if seen.ratio("many-small", "one-large")? > 1.5 {
        note("costlier", Allows, format!("{summary}."))
            .cause("Each allocation is a call into the driver, and is tracked by itself.")
            .fix(format!("Carve them out of one allocation ({one} here)."))
    } else {
        ok("level", Allows, format!("{summary}, and one allocation {one}."))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_touch_moves_the_pages_up_to_the_next_fault() {
        let mut times = vec![300; 3 * BLOCK_PAGES];
        for fault in [0, 16, 32, 2 * BLOCK_PAGES] {
            times[fault] = 40_000;
        }
        assert_eq!(pages_moved(&times), [Some(16), None, Some(BLOCK_PAGES)]);
    }
}
