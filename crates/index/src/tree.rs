//! Builds a Merkle tree as RFC 6962 defines it, one leaf at a time.

pub use tlog_tiles::Hash as TreeHash;
use tlog_tiles::{EMPTY_HASH, HashReader, node_hash, prove_record, stored_hashes_for_record_hash};

/// All that it takes to add to a tree, and to know its root.
#[derive(Clone, Default, PartialEq)]
pub struct TreeFrontier {
    size: u64,
    /// The roots of the largest complete subtrees, from the left. There is one for each bit of `size`.
    peaks: Vec<TreeHash>,
}

impl TreeFrontier {
    /// Returns `None` if a tree of this size has another number of peaks.
    pub fn from_peaks(size: u64, peaks: Vec<TreeHash>) -> Option<Self> {
        (peaks.len() == size.count_ones() as usize).then_some(Self { size, peaks })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn peaks(&self) -> &[TreeHash] {
        &self.peaks
    }

    /// Adds a leaf by its hash.
    pub fn push(&mut self, leaf: TreeHash) {
        self.push_with(leaf, |_| ());
    }

    /// Adds a leaf, and visits the hash of each subtree that it completes, starting with its own.
    pub(crate) fn push_with(&mut self, leaf: TreeHash, mut visit: impl FnMut(TreeHash)) {
        let mut hash = leaf;
        visit(hash);
        for _ in 0..self.size.trailing_ones() {
            hash = node_hash(self.peaks.pop().expect("each bit of the size has a peak"), hash);
            visit(hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }

    pub fn root(&self) -> TreeHash {
        self.peaks.iter().copied().rev().reduce(|right, left| node_hash(left, right)).unwrap_or(EMPTY_HASH)
    }
}

/// Gives `tlog_tiles` the hashes of a tree that it asks for, by the numbers under which it would store them.
pub(crate) struct StoredHashes<F>(pub F);

impl<F: Fn(u64) -> Result<TreeHash, tlog_tiles::Error>> HashReader for StoredHashes<F> {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<TreeHash>, tlog_tiles::Error> {
        indexes.iter().map(|&index| self.0(index)).collect()
    }
}

/// Returns the proof that leaf `number` is in the tree with these leaves. Panics if it has no such leaf.
pub(crate) fn prove_among(leaves: &[TreeHash], number: usize) -> Vec<TreeHash> {
    let mut stored = Vec::new();
    for (earlier, &leaf) in (0..).zip(leaves) {
        let added = stored_hashes_for_record_hash(earlier, leaf, &StoredHashes(|index| Ok(stored[index as usize])));
        stored.extend(added.expect("the earlier hashes are there"));
    }
    let hashes = StoredHashes(|index| Ok(stored[index as usize]));
    prove_record(leaves.len() as u64, number as u64, &hashes).expect("the tree has the leaf")
}

#[cfg(test)]
mod tests {
    use tlog_tiles::{check_record, record_hash};

    use super::*;

    #[test]
    fn each_leaf_of_each_small_tree_is_proved_up_to_the_frontiers_root() {
        let mut frontier = TreeFrontier::default();
        let mut leaves = Vec::new();
        for number in 0..20_u8 {
            leaves.push(record_hash(&[number]));
            frontier.push(record_hash(&[number]));
            for (number, &leaf) in leaves.iter().enumerate() {
                let proof = prove_among(&leaves, number);
                check_record(&proof, frontier.size(), frontier.root(), number as u64, leaf).unwrap();
            }
        }
    }
}
