//! Every scenario, in the order in which they run.

use crate::{
    Scenario, baseline, bindings, cublas, kernels, managed, memcpy, peer, streams, threads,
    zero_copy,
};

/// The scenarios of an ordinary run.
pub static SCENARIOS: &[&Scenario] = &[
    &streams::thread_overlap::SCENARIO,
    &streams::concurrency_limit::SCENARIO,
    &streams::default_stream::SCENARIO,
    &streams::hidden_sync::SCENARIO,
    &streams::launch::SCENARIO,
    &memcpy::asynchronous::SCENARIO,
    &memcpy::ordering::SCENARIO,
    &memcpy::bandwidth::SCENARIO,
    &memcpy::staged::SCENARIO,
    &memcpy::pipeline::SCENARIO,
    &zero_copy::flags::SCENARIO,
    &zero_copy::atomics::SCENARIO,
    &zero_copy::access::SCENARIO,
    &zero_copy::pinning::SCENARIO,
    &managed::coherence::SCENARIO,
    &managed::migration::SCENARIO,
    &managed::granularity::SCENARIO,
    &managed::concurrent_access::SCENARIO,
    &peer::integrity::SCENARIO,
    &cublas::threads::SCENARIO,
    &cublas::soak::SCENARIO,
    &cublas::shared_handle::SCENARIO,
    &threads::launch_contention::SCENARIO,
    &kernels::stream::SCENARIO,
    &kernels::transpose::SCENARIO,
    &kernels::sgemm::SCENARIO,
    &bindings::overhead::SCENARIO,
];

/// The races against CUDA C++, which need what `cargo xtask baseline` builds.
pub static BASELINES: &[&Scenario] =
    &[&baseline::kernels::SCENARIO, &baseline::host_loops::SCENARIO];

/// Both lists.
pub fn all() -> impl Iterator<Item = &'static Scenario> + Clone {
    SCENARIOS.iter().chain(BASELINES).copied()
}

/// The scenario with this id.
pub fn find(id: &str) -> Option<&'static Scenario> {
    all().find(|scenario| scenario.id == id)
}
