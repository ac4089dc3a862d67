use crate::prelude::*;

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "memcpy/bandwidth",
    revision: 1,
    question: "How fast are copies between host and device, by size and kind of memory?",
    method: "Copies from 4 KiB to 512 MiB go each way from pageable, pinned, write-combined, \
             registered and huge-page memory. Pageable copies take wall time, and the others are \
             timed by events behind a hold. `both-ways` adds up two pinned copies in opposite \
             directions, `device-copy` counts bytes read and bytes written, and a latency is one \
             4 KiB copy with its synchronisation. A figure without a size in its name is the \
             largest. The largest pinned copies keep the best of several takes in each round, since \
             other traffic on the host can only slow them.",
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

fn run(lab: &Lab) -> Result<()> {
    let gpu = &lab.gpu;
    let largest = lab.transfer_bytes(512 * MIB, 3)?;
    let buffers = |memory| anyhow::Ok([gpu.words(memory, largest)?, gpu.words(memory, largest)?]);
    let (pinned, on_device) = (buffers(Memory::Pinned)?, buffers(Memory::Device)?);
    let device = gpu.words(Memory::Device, largest)?;
    let bench = Bench { lab, largest, device: &device };
    bench.curves(&pinned[0])?;

    // The link is shared with whatever else the host does, in bursts of up to a second or so. The
    // figures that matter most get a take between each two kinds of memory.
    let up = Transfer::new(gpu, on_device[0].all(), pinned[0].all())?;
    let down = Transfer::new(gpu, pinned[1].all(), on_device[1].all())?;
    let take = || bench.time("pinned-h2d", &up).and_then(|()| bench.time("pinned-d2h", &down));
    for memory in [Memory::Pageable, Memory::WriteCombined, Memory::Registered, Memory::HugePages] {
        if memory == Memory::Pageable || !lab.options.quick {
            take()?;
        }
        if matches!(memory, Memory::Registered | Memory::HugePages)
            && !gpu.has(Attribute::HostRegister)
        {
            continue;
        }
        match gpu.words(memory, largest)? {
            host if memory != Memory::HugePages || host.has_huge_pages() => bench.curves(&host)?,
            _ => lab.caveat("the system gave no transparent huge pages, so they were not measured"),
        }
    }
    take()?;

    let up = Transfer::new(gpu, up.to, up.from)?;
    let down = Transfer::new(gpu, down.to, down.from)?;
    (0..lab.takes(3)).try_for_each(|_| bench.both_ways(&up, &down))?;

    for bytes in bench.sizes() {
        let copy = Transfer::between(gpu, (&on_device[0], &device), Direction::ToDevice, bytes)?;
        // Smaller copies stay in the cache, and can pass the limit of the memory.
        let limit = limits::memory(lab.machine).filter(|_| bytes == largest);
        let timer = gpu.device_timer(&gpu.stream, || copy.queue(&gpu.stream))?;
        lab.measure(bench.point("device-copy", bytes).per(2).limit(limit), timer, || copy.check())?;
    }
    Ok(())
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

    fn point(&self, series: &str, bytes: usize) -> Figure {
        Figure::bandwidth(sized_id(series, bytes, self.largest), bytes).series(series)
    }

    /// Every size, each way, from one host buffer.
    fn curves(&self, host: &Buffer<u32>) -> Result<()> {
        let (lab, gpu, memory) = (self.lab, &self.lab.gpu, host.all().memory());
        for direction in Direction::BOTH {
            let series = format!("{memory}-{direction}");
            let new_copy = |bytes| Transfer::between(gpu, (host, self.device), direction, bytes);
            for bytes in self.sizes() {
                let is_large_and_pinned = bytes == self.largest && memory != Memory::Pageable;
                let (copy, takes) =
                    (new_copy(bytes)?, if is_large_and_pinned { lab.takes(2) } else { 1 });
                (0..takes).try_for_each(|_| self.time(&series, &copy))?;
            }
            if matches!(memory, Memory::Pageable | Memory::Pinned) {
                let copy = new_copy(SMALLER_SIZES[0])?;
                let figure = Figure::microseconds(format!("{series}-latency"))
                    .param("bytes", SMALLER_SIZES[0]);
                lab.measure(figure, wall_timer(|| copy.complete(&gpu.stream)), || copy.check())?;
            }
        }
        Ok(())
    }

    fn time(&self, series: &str, copy: &Transfer) -> Result<()> {
        let (lab, gpu, bytes) = (self.lab, &self.lab.gpu, copy.to.bytes());
        let is_headline = bytes == self.largest && HEADLINES.contains(&series);
        let figure = self.point(series, bytes).limit(limits::link(lab.machine));
        let figure = figure.headline_if(is_headline).best_take();
        if [copy.to, copy.from].iter().any(|side| side.memory() == Memory::Pageable) {
            lab.measure(figure, wall_timer(|| copy.complete(&gpu.stream)), || copy.check())
        } else {
            let timer = gpu.device_timer(&gpu.stream, || copy.queue(&gpu.stream))?;
            lab.measure(figure, timer, || copy.check())
        }
    }

    fn both_ways(&self, up: &Transfer, down: &Transfer) -> Result<()> {
        let (lab, gpu) = (self.lab, &self.lab.gpu);
        let side = gpu.new_stream(StreamKind::NonBlocking)?;
        let (fork, join) = (gpu.new_event()?, gpu.new_event()?);
        let timer = gpu.device_timer(&gpu.stream, || -> Result<()> {
            gpu.stream.record(&fork)?;
            side.wait_for(&fork)?;
            up.queue(&gpu.stream)?;
            down.queue(&side)?;
            side.record(&join)?;
            Ok(gpu.stream.wait_for(&join)?)
        })?;
        let limit = limits::link(lab.machine).map(|one_way| 2.0 * one_way);
        let figure = Figure::bandwidth("both-ways", self.largest).per(2).limit(limit).best_take();
        lab.measure(figure, timer, || up.check().and_then(|()| down.check()))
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
