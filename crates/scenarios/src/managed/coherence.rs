use cuprobe_driver::{Advice, ContextFlags};
use cuprobe_record::{Iommu, Observation};

use crate::ledger::REPORT_IT;
use crate::prelude::*;
use crate::surroundings::{IOMMU_FIX, peer_access_caveat};

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "managed/coherence",
    revision: 1,
    question: "Does every processor see the data in managed memory?",
    method: "On each GPU, the CPU writes, a kernel adds, and the CPU checks. For each ordered pair, \
             A fills a fresh allocation, B adds to it, and B and the CPU check every word: with \
             peer access, a prefetch and a preferred location each on and off, and by way of the \
             host. Both also work on their own halves of one array at once. With one GPU, the \
             variants without peer access run over two contexts.",
    rule: "Once the writer has been synchronised, managed memory holds the same data for the CPU \
           and for every GPU. Peer access, prefetching and advice change only its speed.",
    sources: &[source::MANAGED],
    needs: &[Need::ManagedMemory],
    parts: &[Part::MAIN, PAIRS, Part::PEER_ACCESS],
    run,
    diagnose: &[
        Diagnosis::new("cpu-gpu", &["coherent", "corrupt"], |seen| {
            judge(seen, "cpu-gpu/", "between the CPU and a GPU")
        }),
        Diagnosis::new("across-gpus", &["coherent", "corrupt", "needs-two-gpus"], |seen| {
            if seen.machine.gpus.len() < 2 {
                let summary = "Only one GPU was in use, so nothing is known about two.";
                return Some(note("needs-two-gpus", Promises, summary));
            }
            judge(seen, "gpus/", "between GPUs")
        }),
        Diagnosis::new("across-contexts", &["coherent", "corrupt"], |seen| {
            judge(seen, "contexts/", "between two contexts on one GPU")
        }),
    ],
};

/// The driver may migrate pages by peer transfers even with peer access off, so this waits too.
const PAIRS: Part =
    Part { applies: |machine, _| machine.gpus.len() >= 2, runs_last: true, ..Part::named("pairs") };

const ADDEND: u32 = 0x0100_0193;

#[derive(Clone, Copy)]
struct Variant {
    prefetch: bool,
    prefer_writer: bool,
    through_host: bool,
}

const PLAIN: Variant = Variant { prefetch: false, prefer_writer: false, through_host: false };
const VARIANTS: [(&str, Variant); 5] = [
    ("plain", PLAIN),
    ("prefetch", Variant { prefetch: true, ..PLAIN }),
    ("preferred-location", Variant { prefer_writer: true, ..PLAIN }),
    ("prefetch+preferred-location", Variant { prefetch: true, prefer_writer: true, ..PLAIN }),
    ("prefetch-to-cpu-between", Variant { through_host: true, ..PLAIN }),
];

fn run(lab: &Lab) -> Result<()> {
    let bytes = lab.gpu.fit(Memory::Managed, 8 * MIB, 8)?;
    if lab.is(&Part::PEER_ACCESS) {
        return lab.each_pair(|pair, a, b| {
            if b.context.device().can_access(a.context.device())? {
                b.context.set_peer_access(&a.context, true)?;
                each_variant(lab, &format!("gpus/{pair}/peer-access+"), a, b, bytes)?;
                b.context.set_peer_access(&a.context, false)?;
            }
            Ok(())
        });
    }

    if lab.is(&PAIRS) {
        peer_access_caveat(lab);
        return lab
            .each_pair(|pair, a, b| each_variant(lab, &format!("gpus/{pair}/"), a, b, bytes));
    }

    cpu_to_gpu_and_back(lab, lab.own_number(), &lab.gpu, bytes)?;
    lab.other_gpus()?
        .try_for_each(|(number, gpu)| cpu_to_gpu_and_back(lab, number, &gpu, bytes))?;
    if lab.machine.gpus.len() < 2
        && let Some(second) = lab.second_context(ContextFlags::default())?
    {
        each_variant(lab, "contexts/", &lab.gpu, &second, bytes)?;
    }
    Ok(())
}

fn cpu_to_gpu_and_back(lab: &Lab, number: u32, gpu: &Gpu, bytes: usize) -> Result<()> {
    let (data, new) = (gpu.words(Memory::Managed, bytes)?, Pattern::fresh());
    gpu.fill_on_cpu(data.all(), new)?;
    gpu.queue_add(&gpu.stream, data.all(), ADDEND)?;
    let wrong = gpu.compare_on_cpu(data.all(), new.plus(ADDEND))?;
    observe(
        lab,
        format!("cpu-gpu/gpu-{number}/plain"),
        wrong.map(|it| what_was_read("the GPU", it, Pattern::POISON)),
    );
    Ok(())
}

fn each_variant(lab: &Lab, prefix: &str, a: &Gpu, b: &Gpu, bytes: usize) -> Result<()> {
    let can_migrate = [a, b].iter().all(|gpu| gpu.has(Attribute::ConcurrentManagedAccess));
    for (name, variant) in &VARIANTS[..if can_migrate { VARIANTS.len() } else { 1 }] {
        observe(lab, format!("{prefix}{name}"), hand_over(a, b, bytes, *variant)?);
    }
    if can_migrate {
        observe(lab, format!("{prefix}halves"), halves(a, b, bytes)?);
    } else {
        lab.caveat(
            "concurrentManagedAccess is 0, so prefetching, advice and shared use were not tried",
        );
    }
    Ok(())
}

/// Fills on `a`, adds on `b`, and says what was wrong, if anything was.
fn hand_over(a: &Gpu, b: &Gpu, bytes: usize, variant: Variant) -> Result<Option<String>> {
    let (data, old, new) = (a.words(Memory::Managed, bytes)?, Pattern::fresh(), Pattern::fresh());
    a.fill_on_cpu(data.all(), old)?;
    if variant.prefer_writer {
        data.advise(Advice::PreferredLocation(Some(a.context.device())))?;
    }
    a.queue_fill(&a.stream, data.all(), new)?;
    if variant.through_host {
        a.stream.prefetch(data.all(), None)?;
    }
    a.context.synchronize()?;

    if variant.prefetch {
        b.stream.prefetch(data.all(), Some(b.context.device()))?;
    }
    b.queue_add(&b.stream, data.all(), ADDEND)?;
    let on_b = b.compare_on(&b.stream, data.all(), new.plus(ADDEND))?;
    let on_cpu = b.compare_on_cpu(data.all(), new.plus(ADDEND))?;
    let on_b = on_b.map(|wrong| what_was_read("the second GPU", wrong, old));
    Ok(on_b.or(on_cpu.map(|wrong| what_was_read("the CPU", wrong, old))))
}

/// Has each add to its own half of one array, at the same time.
fn halves(a: &Gpu, b: &Gpu, bytes: usize) -> Result<Option<String>> {
    let (data, new) = (a.words(Memory::Managed, bytes)?, Pattern::fresh());
    a.fill_on_cpu(data.all(), new)?;
    // Off a page boundary, so that both want one page.
    let (middle, end) = (data.all().len() / 2 + 4, data.all().len());
    a.queue_add(&a.stream, data.slice(0..middle), ADDEND)?;
    b.queue_add(&b.stream, data.slice(middle..end), ADDEND)?;
    b.context.synchronize()?;
    let wrong = a.compare_on_cpu(data.all(), new.plus(ADDEND))?;
    Ok(wrong.map(|wrong| what_was_read("a GPU", wrong, Pattern::POISON)))
}

/// Works out, from a wrong sum, what the addition must have been given.
fn what_was_read(reader: &str, wrong: Mismatch, old: Pattern) -> String {
    let (found, given) = (wrong.found, wrong.found.wrapping_sub(ADDEND));
    let before = [old.at(wrong.index), wrong.expected.wrapping_sub(ADDEND)];
    let what = match () {
        () if found == 0 || given == 0 => "zeros",
        () if before.contains(&found) || given == before[0] => "old data",
        () => "garbage",
    };
    format!(
        "{reader} read {what} in {} of {} words, from word {}",
        wrong.count, wrong.len, wrong.index
    )
}

fn observe(lab: &Lab, id: String, wrong: Option<String>) {
    let is_wrong = wrong.is_some();
    lab.observe(Sighting::new(format!("wrong/{id}")).detail(wrong), is_wrong);
}

fn judge(seen: &Evidence, group: &str, place: &str) -> Option<Verdict> {
    let prefix = format!("wrong/{group}");
    let (total, cases) = (seen.total(&prefix)?, seen.under(&prefix));
    let Some(first_bad) = cases.iter().find(|case| case.total().ever()) else {
        let summary = format!("Managed memory was wrong in {total} hand-overs {place}.");
        return Some(ok("coherent", Promises, summary));
    };
    let summary = format!(
        "Managed memory was wrong in {total} hand-overs {place}, and no call failed. In {}, {}.",
        first_bad.id.strip_prefix(&prefix)?,
        first_bad.detail.as_deref().unwrap_or("the data was wrong")
    );

    let variant = |case: &&Observation| case.id.rsplit('/').next().unwrap_or_default().to_owned();
    let mut cures: Vec<_> =
        cases.iter().map(variant).filter(|name| !name.ends_with("halves")).collect();
    cures.sort();
    cures.dedup();
    cures.retain(|name| !cases.iter().any(|case| variant(case) == *name && case.total().ever()));
    let cure = match cures.as_slice() {
        [] => "No variant cured it.".into(),
        cures => format!("These variants were always right here: {}.", cures.join(", ")),
    };

    let is_translating = seen.machine.gpus.iter().any(|gpu| gpu.iommu == Some(Iommu::Translating));
    let (cause, advice) = match group {
        "gpus/" if seen.machine.virtual_machine == Some(true) => (
            "Suspected: transfers between the GPUs, which the hypervisor routes.",
            "Ask whoever runs the host about peer-to-peer transfers.",
        ),
        "gpus/" if is_translating => {
            ("Suspected: PCIe peer transfers, since the IOMMU is translating.", IOMMU_FIX)
        }
        "gpus/" => {
            ("Suspected: PCIe peer transfers, by way of an IOMMU or ACS.", "Run peer/integrity.")
        }
        _ => ("Suspected: the driver's page migration.", REPORT_IT),
    };
    Some(fault("corrupt", summary).cause(cause).fix(format!("{cure} {advice}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_sum_tells_what_was_read() {
        let (old, new) = (500, 900);
        for (found, what) in [
            (ADDEND, "zeros"),
            (0, "zeros"),
            (old + ADDEND, "old data"),
            (new, "old data"),
            (77, "garbage"),
        ] {
            let wrong = Mismatch { index: 1, found, expected: new + ADDEND, count: 3, len: 4 };
            let expected = format!("B read {what} in 3 of 4 words, from word 1");
            assert_eq!(what_was_read("B", wrong, Pattern::constant(old)), expected);
        }
    }
}
