use crate::prelude::*;
use crate::surroundings::{IOMMU_FIX, is_peer_access_risky, peer_access_caveat};

pub(crate) static SCENARIO: Scenario = Scenario {
    id: "peer/integrity",
    revision: 1,
    question: "Is data right after it has gone from one GPU to another, and how fast does it go?",
    method: "For each ordered pair, 64 MiB goes through pinned host memory, which is the control. \
             With peer access on, it goes by cudaMemcpyPeerAsync, by a kernel that reads it and by \
             one that writes it. Every word is checked on the receiving GPU, and only a path whose \
             data is right gets a figure. On bare-metal Linux with a translating IOMMU, peer access \
             is turned on only with --peer.",
    rule: "On bare-metal Linux, PCIe peer transfers are not supported with the IOMMU on, and \
           can corrupt memory silently. Virtual machines and Windows are exempt.",
    sources: &[source::MULTI_GPU],
    needs: &[Need::TwoGpus],
    parts: &[Part::MAIN, Part::PEER_ACCESS],
    run,
    diagnose: &[
        Diagnosis::new("through-host", &["intact", "corrupt"], |seen| judge(seen, "host/")),
        Diagnosis::new("peer-access", &["intact", "corrupt", "not-tried"], |seen| {
            let summary = "Peer access was not tried: the GPUs do not offer it, it needs --peer here, \
                           or the run stopped before its last step.";
            judge(seen, "peer/").or_else(|| Some(note("not-tried", Allows, summary)))
        }),
    ],
};

fn run(lab: &Lab) -> Result<()> {
    let bytes = lab.gpu.fit(Memory::Device, lab.transfer_bytes(64 * MIB, 1)?, 16)?;
    peer_access_caveat(lab);
    lab.each_pair(|pair, a, b| {
        let (from, to) = (a.words(Memory::Device, bytes)?, b.words(Memory::Device, bytes)?);
        // The sender fills and the receiver checks, so that only the path under test crosses.
        let test = |path: &str, send: &dyn Fn() -> Result<()>| -> Result<()> {
            let pattern = Pattern::fresh();
            a.fill(from.all(), pattern)?;
            b.fill(to.all(), Pattern::POISON)?;
            let send =
                || send().and_then(|()| Ok(a.stream.synchronize().and(b.stream.synchronize())?));
            let figure = Figure::bandwidth(format!("{path}/{pair}"), bytes);
            let wrong = match lab.measure(figure, wall_timer(send), || b.check(to.all(), pattern)) {
                Ok(()) => None,
                Err(error) => Some(error.downcast::<WrongData>()?.0),
            };
            lab.observe(
                Sighting::new(format!("wrong/{path}/{pair}")).detail(wrong),
                wrong.is_some(),
            );
            Ok(())
        };

        if !lab.is(&Part::PEER_ACCESS) {
            let host = a.words(Memory::PinnedWith { mapped: false, portable: true }, bytes)?;
            return test("host/copy", &|| {
                a.stream.copy(host.all(), from.all())?;
                a.stream.synchronize()?;
                Ok(b.stream.copy(to.all(), host.all())?)
            });
        }
        let devices = [a, b].map(|gpu| gpu.context.device());
        if devices[0].can_access(devices[1])? && devices[1].can_access(devices[0])? {
            let set_access = |on| {
                a.context
                    .set_peer_access(&b.context, on)
                    .and(b.context.set_peer_access(&a.context, on))
            };
            set_access(true)?;
            test("peer/copy", &|| Ok(a.stream.copy(to.all(), from.all())?))?;
            test("peer/kernel-read", &b.copy_kernel(to.all(), from.all())?)?;
            test("peer/kernel-write", &a.copy_kernel(to.all(), from.all())?)?;
            set_access(false)?;
        }
        Ok(())
    })
}

fn judge(seen: &Evidence, paths: &str) -> Option<Verdict> {
    let total = seen.total(&format!("wrong/{paths}"))?;
    let cases = seen.under(&format!("wrong/{paths}"));
    let bad: Vec<_> = cases.into_iter().filter(|case| case.total().ever()).collect();
    let way = if paths == "host/" { "through the host" } else { "directly" };
    let Some(first) = bad.first() else {
        let figures = seen.result.measurements.iter().filter(|figure| figure.id.starts_with(paths));
        let slowest = figures.filter_map(|figure| figure.median()).reduce(f64::min)?;
        let summary = format!(
            "Data that went {way} between GPUs was right in all {} trials, at {} GB/s or more.",
            total.trials,
            number(slowest)
        );
        return Some(ok("intact", Promises, summary));
    };
    let names: Vec<_> =
        bad.iter().take(6).map(|case| case.id.trim_start_matches("wrong/")).collect();
    let summary = format!(
        "Data that went {way} between GPUs was wrong in {total} trials, and no call failed: {} \
         ({}).",
        names.join(", "),
        first.detail.as_deref().unwrap_or_default()
    );
    let control = seen.total("wrong/host/")?;
    let verdict = fault("corrupt", summary);
    if control.ever() {
        return Some(
            verdict
                .cause("Suspected: a GPU's link or memory.")
                .fix("Run memcpy/bandwidth with --device all."),
        );
    }
    let fix = format!("Copy through host memory ({control} wrong here).");
    Some(if is_peer_access_risky(seen.machine) {
        verdict
            .cause("The direct path. Suspected: the translating IOMMU.")
            .fix(format!("{fix} {IOMMU_FIX}"))
    } else {
        verdict
            .cause("The direct path. Suspected: a PCIe bridge that misroutes peer transfers.")
            .fix(fix)
    })
}
