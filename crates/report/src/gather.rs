//! Grouping that keeps the order in which things were written.

/// Puts each item in the first group that it belongs with, or else in a new one. No group is empty.
pub(crate) fn gather<Item>(
    items: impl IntoIterator<Item = Item>,
    belongs: impl Fn(&[Item], &Item) -> bool,
) -> Vec<Vec<Item>> {
    let mut groups: Vec<Vec<Item>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| belongs(group, &item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}
