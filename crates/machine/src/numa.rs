//! NUMA nodes, which only Linux is asked about.

use std::fs;

const NODES: &str = "/sys/devices/system/node";

pub(crate) fn node_count() -> Option<u32> {
    Some(parse_list(&fs::read_to_string(format!("{NODES}/online")).ok()?).len() as u32)
}

/// Keeps this thread, and the threads that it starts, on a node's processors, so that the memory
/// they touch first is that node's. Processors that a scheduler has withheld stay withheld.
pub fn pin_to_node(node: u32) {
    let list = fs::read_to_string(format!("{NODES}/node{node}/cpulist")).unwrap_or_default();
    keep_to(&parse_list(&list));
}

#[cfg(target_os = "linux")]
fn keep_to(processors: &[usize]) {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let mut wanted = CpuSet::new();
    let usable = processors.iter().filter(|&&it| it < CpuSet::MAX_CPU && allowed.is_set(it));
    usable.for_each(|&processor| wanted.set(processor));
    // Too few processors would distort more than far memory does.
    if wanted.count() >= allowed.count().min(4) {
        let _ = sched_setaffinity(None, &wanted);
    }
}

#[cfg(not(target_os = "linux"))]
fn keep_to(_: &[usize]) {}

/// Reads a list such as `0-3,8`.
fn parse_list(list: &str) -> Vec<usize> {
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_have_ranges_and_single_numbers() {
        assert_eq!(super::parse_list("0-2,8\n"), [0, 1, 2, 8]);
        assert!(super::parse_list("\n").is_empty());
    }
}
