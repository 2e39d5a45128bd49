//! The sum of a loop's pieces, kept accurate however many trips the loop makes.

use goalc_base::Result;
use goalc_tensor::storage::summation::RUN;
use hashbrown::HashMap;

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

/// A dense result into which pieces are added in place.
pub(super) struct Filled<V> {
    whole: V,
    /// For a sum over loops, the terms that `whole` has at each origin.
    terms: Option<HashMap<Vec<u64>, usize>>,
    /// What `whole` held each time that a block of it reached [`RUN`] terms.
    earlier: PartialSums<V>,
}

impl<V: Clone> Filled<V> {
    /// `is_sum` says whether several pieces may lie in one place.
    pub fn new(zeros: V, is_sum: bool) -> Self {
        Self { whole: zeros, terms: is_sum.then(HashMap::new), earlier: PartialSums::new() }
    }

    pub fn add<B: Backend<Value = V>>(&mut self, backend: &mut B, origin: Vec<u64>, piece: &V) -> Result<()> {
        if let Some(terms) = &mut self.terms {
            if terms.get(&origin) == Some(&RUN) {
                terms.clear();
                let outline = backend.outline(&self.whole);
                let full = std::mem::replace(&mut self.whole, backend.zeros(&outline.shape, outline.dtype, true)?);
                self.earlier.add(backend, full)?;
            }
            *terms.entry(origin.clone()).or_default() += 1;
        }
        backend.add_block(&mut self.whole, &origin, piece)
    }

    /// The memory that the result holds.
    pub fn bytes<B: Backend<Value = V>>(&self, backend: &B) -> u64 {
        backend.outline(&self.whole).bytes + self.earlier.bytes(backend)
    }

    /// The sum of all pieces, and of those that were `joined` before there was a dense result.
    pub fn total<B: Backend<Value = V>>(mut self, backend: &mut B, joined: Option<V>) -> Result<Option<V>> {
        if let Some(joined) = joined {
            let origin = vec![0; backend.outline(&joined).shape.len()];
            backend.add_block(&mut self.whole, &origin, &joined)?;
        }
        self.earlier.add(backend, self.whole)?;
        self.earlier.total(backend)
    }
}
