//! The sum of a loop's pieces, kept accurate however many trips the loop makes.

use goalc_base::Result;
use goalc_tensor::storage::summation::RUN;

use super::backend::Backend;

/// Running sums in levels. When one has [`RUN`] terms it becomes a term of the next, so a short loop holds one tensor
/// and a loop of two million trips three.
pub(super) struct PartialSums<V> {
    /// Each level's sum and its number of terms, if it has any.
    levels: Vec<Option<(V, usize)>>,
}

impl<V: Clone> PartialSums<V> {
    pub fn new() -> Self {
        Self { levels: Vec::new() }
    }

    pub fn add<B: Backend<Value = V>>(&mut self, backend: &mut B, mut term: V) -> Result<()> {
        for level in &mut self.levels {
            let (sum, terms) = match level.take() {
                Some((sum, terms)) => (backend.sum(&[sum, term])?, terms + 1),
                None => (term, 1),
            };
            if terms < RUN {
                *level = Some((sum, terms));
                return Ok(());
            }
            term = sum;
        }
        self.levels.push(Some((term, 1)));
        Ok(())
    }

    /// The memory that the sums hold.
    pub fn bytes<B: Backend<Value = V>>(&self, backend: &B) -> u64 {
        self.levels.iter().flatten().map(|(sum, _)| backend.outline(sum).bytes).sum()
    }

    /// The sum of all terms, if there were any.
    pub fn total<B: Backend<Value = V>>(self, backend: &mut B) -> Result<Option<V>> {
        let mut sums: Vec<V> = self.levels.into_iter().flatten().map(|(sum, _)| sum).collect();
        if sums.len() > 1 { backend.sum(&sums).map(Some) } else { Ok(sums.pop()) }
    }
}
