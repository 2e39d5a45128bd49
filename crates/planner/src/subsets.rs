//! Sets of a few tensors, as bits.

/// Every way to divide `set` into two parts that are not empty, each once.
pub(super) fn splits(set: usize) -> impl Iterator<Item = (usize, usize)> {
    let rest = set & (set - 1);
    let parts = std::iter::successors(Some(rest), move |&part| Some(part.wrapping_sub(1) & rest));
    parts.take_while(|&part| part != 0).map(move |part| (set ^ part, part))
}
