use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "memcpy/bandwidth",
    revision: 2,
    question: "How fast are copies between host and device, by size and kind of memory?",
    method: "Copies from 4 KiB to 512 MiB go each way from pageable, pinned, write-combined, \
             registered and huge-page memory. Pageable copies take wall time, and the others are \
             timed by events. `both-ways` is the rate of two opposite pinned copies while both run, \
             `device-copy` counts bytes read and bytes written, and a latency is one 4 KiB copy \
             with its synchronisation. A figure without a size in its name is the largest. Unless \
             it is pageable, it gets several takes that are spread over the round, and is the \
             average of the faster half.",
    rule: "CUDA promises no rate. Pinned memory gives the highest bandwidth between host and \
           device.",
    sources: &[source::PRACTICES],
    needs: &[],
    parts: &[Part::MAIN],
    run,
    diagnose: &[
        Diagnosis::new("link", &["healthy", "degraded", "slow"], link),
        Diagnosis::new("pageable-cost", &["slower", "level"], pageable_cost),
    ],
};

const SMALLER_SIZES: [usize; 6] = [4 * KIB, 32 * KIB, 256 * KIB, 2 * MIB, 16 * MIB, 64 * MIB];

const HEADLINES: [&str; 3] = ["pinned-h2d", "pinned-d2h", "pageable-h2d"];

/// The other kinds of host memory. Two at a time fit under the cap beside the pinned buffer.
const COMPANIONS: [[Memory; 2]; 2] =
    [[Memory::Pageable, Memory::WriteCombined], [Memory::Registered, Memory::HugePages]];

/// The extra takes stop after this, so that a slow link is reported and does not run into the
/// deadline.
const TIME_FOR_TAKES: Duration = Duration::from_secs(10);

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let largest = lab.transfer_bytes(512 * MIB, 3)?;
    let (pinned, device) =
        (gpu.words(Memory::Pinned, largest)?, gpu.words(Memory::Device, largest)?);
    let bench = Bench { lab, largest, device: &device };
    Direction::BOTH.into_iter().try_for_each(|direction| bench.curve(&pinned, direction))?;

    // A shared host's rate wanders from second to second, so a few takes in a row would catch one
    // moment of it. The largest copies get another take between each two curves.
    let mut time_left = if lab.options.quick { Duration::ZERO } else { TIME_FOR_TAKES };
    for kinds in COMPANIONS {
        let hosts = bench.allocate(kinds)?;
        let take = || {
            for host in hosts.iter().filter(|host| !is_pageable(host)).chain([&pinned]) {
                Direction::BOTH.into_iter().try_for_each(|way| bench.time(host, way, largest))?;
            }
            bench.both_ways(&pinned)
        };
        let curves = hosts.iter().flat_map(|host| Direction::BOTH.map(|way| (host, way)));
        for (index, (host, direction)) in curves.enumerate() {
            if index > 0 && !time_left.is_zero() {
                time_left = time_left.saturating_sub(time(take)?);
            }
            bench.curve(host, direction)?;
        }
        bench.both_ways(&pinned)?;
    }

    let source = gpu.words(Memory::Device, largest)?;
    for bytes in bench.sizes() {
        let copy = Transfer::between(gpu, (&source, &device), Direction::ToDevice, bytes)?;
        // Smaller copies stay in the cache, and can pass the limit of the memory.
        let limit = limits::memory(lab.machine).filter(|_| bytes == largest);
        let timer = gpu.device_timer(&gpu.stream, || copy.queue(&gpu.stream))?;
        lab.measure(bench.point("device-copy", bytes).per(2).limit(limit), timer, || copy.check())?;
    }
    Ok(())
}

fn is_pageable(host: &Buffer<u32>) -> bool {
    host.all().memory() == Memory::Pageable
}

struct Bench<'a, 'lab> {
    lab: &'a Lab<'lab>,
    largest: usize,
    device: &'a Buffer<u32>,
}

impl Bench<'_, '_> {
    fn sizes(&self) -> impl Iterator<Item = usize> {
        SMALLER_SIZES.into_iter().filter(|&bytes| bytes < self.largest).chain([self.largest])
    }

    /// A buffer of each of these kinds that the machine has.
    fn allocate(&self, kinds: [Memory; 2]) -> Result<Vec<Buffer<u32>>> {
        let (lab, gpu) = (self.lab, &self.lab.gpu);
        let mut hosts = Vec::new();
        for memory in kinds {
            if matches!(memory, Memory::Registered | Memory::HugePages)
                && !gpu.has(Attribute::HostRegister)
            {
                continue;
            }
            match gpu.words(memory, self.largest)? {
                host if memory != Memory::HugePages || host.has_huge_pages() => hosts.push(host),
                _ => lab
                    .caveat("the system gave no transparent huge pages, so they were not measured"),
            }
        }
        Ok(hosts)
    }

    fn point(&self, series: &str, bytes: usize) -> Figure {
        Figure::bandwidth(sized_id(series, bytes, self.largest), bytes).series(series)
    }

    /// Every size, one way, from one host buffer.
    fn curve(&self, host: &Buffer<u32>, direction: Direction) -> Result<()> {
        let (lab, gpu, memory) = (self.lab, &self.lab.gpu, host.all().memory());
        self.sizes().try_for_each(|bytes| self.time(host, direction, bytes))?;
        if matches!(memory, Memory::Pageable | Memory::Pinned) {
            let bytes = SMALLER_SIZES[0];
            let copy = Transfer::between(gpu, (host, self.device), direction, bytes)?;
            let figure =
                Figure::microseconds(format!("{memory}-{direction}-latency")).param("bytes", bytes);
            lab.measure(figure, wall_timer(|| copy.complete(&gpu.stream)), || copy.check())?;
        }
        Ok(())
    }

    fn time(&self, host: &Buffer<u32>, direction: Direction, bytes: usize) -> Result<()> {
        let (lab, gpu) = (self.lab, &self.lab.gpu);
        let copy = Transfer::between(gpu, (host, self.device), direction, bytes)?;
        let series = format!("{}-{direction}", host.all().memory());
        let is_headline = bytes == self.largest && HEADLINES.contains(&series.as_str());
        let figure = self.point(&series, bytes).limit(limits::link(lab.machine));
        let figure = figure.headline_if(is_headline).better_takes();
        if is_pageable(host) {
            lab.measure(figure, wall_timer(|| copy.complete(&gpu.stream)), || copy.check())
        } else {
            let timer = gpu.device_timer(&gpu.stream, || copy.queue(&gpu.stream))?;
            lab.measure(figure, timer, || copy.check())
        }
    }

    /// One half of the buffer goes up while the other comes down.
    fn both_ways(&self, pinned: &Buffer<u32>) -> Result<()> {
        let (lab, gpu, words) = (self.lab, &self.lab.gpu, pinned.all().len());
        let (low, high) = (0..words / 2, words / 2..words);
        let up = Transfer::new(gpu, self.device.slice(low.clone()), pinned.slice(low))?;
        let down = Transfer::new(gpu, pinned.slice(high.clone()), self.device.slice(high))?;
        let side = gpu.new_stream(StreamKind::NonBlocking)?;
        let timer = gpu.overlap_timer([(&up, &gpu.stream), (&down, &side)])?;
        let limit = limits::link(lab.machine).map(|one_way| 2.0 * one_way);
        let figure = Figure::bandwidth("both-ways", up.to.bytes()).per(2).limit(limit);
        lab.measure(figure.better_takes(), timer, || up.check().and_then(|()| down.check()))
    }
}

fn link(seen: &Evidence) -> Option<Verdict> {
    /// Packet overhead alone leaves 75 to 90%.
    const LEAST_PERCENT: f64 = 50.0;
    let gpu = seen.machine.gpus.first()?;
    let (up, down) = (seen.percent_of_limit("pinned-h2d")?, seen.percent_of_limit("pinned-d2h")?);
    let rates = format!(
        "Pinned copies ran at {} up and {} down: {up:.0}% and {down:.0}% of {}.",
        seen.show("pinned-h2d")?,
        seen.show("pinned-d2h")?,
        gpu.link?
    );
    Some(if let Some((_, best)) = limits::degraded_link(seen.machine) {
        hazard("degraded", Allows, format!("{rates} The GPU can do {best}."))
            .cause("Suspected: a slot, riser or board with fewer lanes, or a badly seated card.")
            .fix("Check the slot's wiring and the firmware's lane settings, and reseat the card.")
            .headline()
    } else if up.min(down) < LEAST_PERCENT {
        hazard("slow", Allows, rates)
            .cause("Suspected: a narrower link upstream, a shared switch, or slow host memory.")
            .fix("Look at the path in `nvidia-smi topo -m` and `lspci -tv`, and at other traffic.")
            .headline()
    } else {
        ok("healthy", Allows, rates)
    })
}

fn pageable_cost(seen: &Evidence) -> Option<Verdict> {
    let (ratio, pinned) = (seen.ratio("pinned-h2d", "pageable-h2d")?, seen.show("pinned-h2d")?);
    let summary = format!(
        "Pageable memory went to the device at {} and came back at {}.",
        seen.show("pageable-h2d")?,
        seen.show("pageable-d2h")?
    );
    Some(if ratio > 1.5 {
        note("slower", Allows, summary)
            .cause("The driver first copies it through a pinned buffer, on one thread.")
            .fix(format!("Use cudaMallocHost ({pinned} here, {ratio:.1} times as fast)."))
    } else {
        ok("level", Allows, format!("{summary} Pinned memory went at {pinned}."))
    })
}
