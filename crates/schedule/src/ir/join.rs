//! Making one schedule of several, and taking one rank's part of a schedule.

use std::sync::Arc;

use goalc_base::{Error, Result};
use hashbrown::HashMap;

use super::{BufferId, Collective, Layouts, Origin, Origins, Rank, Region, Schedule, Verbatim};

impl Schedule {
    /// The part of a rank that this schedule holds, with no more of the rest than it refers to.
    #[doc(hidden)]
    pub fn part(&self, rank: u32) -> Option<Self> {
        let mut held = self.rank(rank)?.clone();
        let mut claim = self.claim.clone();
        let (mut scopes, mut numbers) = (Vec::new(), HashMap::<u32, u32>::from([(Origin::NO_SCOPE, Origin::NO_SCOPE)]));
        let mut layouts = Layouts::default();
        if !self.layouts.is_empty() {
            let mut adopt = |region| layouts.adopt(&self.layouts, region);
            held.graph.node_weights_mut().for_each(|op| op.action.map_regions(|_, region| adopt(region)));
            held.ensures.iter_mut().for_each(|ensure| ensure.map_regions(&mut adopt));
        }
        let origins = (held.graph.node_weights_mut().map(|op| &mut op.origin))
            .chain(held.ensures.iter_mut().map(|ensure| &mut ensure.origin))
            .chain(claim.as_mut().map(|claim| &mut claim.origin));
        for origin in origins {
            let outwards = std::iter::successors(Some(origin.scope), |&scope| {
                self.origins.scopes.get(scope as usize).map(|s| s.0)
            });
            let unknown: Vec<_> = outwards.take_while(|scope| !numbers.contains_key(scope)).collect();
            for scope in unknown.into_iter().rev() {
                let (parent, frame) = &self.origins.scopes[scope as usize];
                scopes.push((numbers[parent], frame.clone()));
                numbers.insert(scope, scopes.len() as u32 - 1);
            }
            origin.scope = numbers[&origin.scope];
        }
        if let Some(claim) = claim.as_mut().filter(|claim| claim.collective == Collective::Alltoall && self.is_whole())
        {
            for rows in [&mut claim.counts, &mut claim.received] {
                *rows = rows.chunks(self.num_ranks()).nth(rank as usize).unwrap_or_default().to_vec();
            }
        }
        let origins = Origins { sources: self.origins.sources.clone(), scopes: Arc::new(scopes) };
        Some(Self {
            size: self.size,
            buffers: self.buffers.clone(),
            layouts,
            ranks: vec![held],
            claim,
            origins,
            recipe: self.recipe,
            symmetry: None,
        })
    }

    /// A part without its operations.
    #[doc(hidden)]
    pub fn outline(&self) -> Self {
        let mut outline = Self { ranks: self.ranks.iter().map(Rank::outline).collect(), ..Self::idle(self.size, 0..0) };
        (outline.buffers, outline.claim) = (self.buffers.clone(), self.claim.clone());
        (outline.origins, outline.recipe) = (self.origins.clone(), self.recipe);
        outline.part(self.ranks[0].id).unwrap_or(outline)
    }

    /// Joins the parts of ranks 0, 1, ... into a whole schedule. Excerpts will come from `self`'s sources.
    #[doc(hidden)]
    pub fn join(&self, parts: &[Schedule]) -> Result<Self> {
        let mut whole = Self::idle(self.size, 0..self.size);
        whole.origins.sources.clone_from(&self.origins.sources);
        for (part, rank) in parts.iter().zip(0..) {
            let buffers = part.buffers.iter().map(|buffer| match whole.find_buffer(&buffer.name) {
                None => {
                    whole.buffers.push(buffer.clone());
                    Ok(BufferId::new(whole.buffers.len() - 1))
                }
                // With a `local param`, ranks can differ in the shape of a row without knowing it.
                Some(id) if (whole.buffer(id).role, whole.buffer(id).element) == (buffer.role, buffer.element) => {
                    if whole.buffer(id).row_shape != buffer.row_shape {
                        whole.buffers[id.index()].row_shape.clear();
                    }
                    Ok(id)
                }
                Some(_) => {
                    Err(Error::rejected(format!("rank {rank} declares `{}` unlike the ranks before it", buffer.name)))
                }
            });
            let buffers = buffers.collect::<Result<Vec<_>>>()?;
            let first_scope = whole.origins.scopes.len() as u32;
            whole.append(part, &buffers);
            for mut ensure in part.ranks[0].ensures.iter().copied() {
                let renamed = |region: Region| Region { buffer: buffers[region.buffer.index()], ..region };
                ensure.map_regions(|region| whole.layouts.adopt(&part.layouts, renamed(region)));
                ensure.origin.scope = ensure.origin.scope.saturating_add(first_scope);
                whole.ranks[rank as usize].ensures.push(ensure);
            }
            let mut claim = part.claim.clone();
            for (source, target) in claim.iter_mut().flat_map(|claim| &mut claim.buffers) {
                (*source, *target) = (buffers[source.index()], buffers[target.index()]);
            }
            match (&mut whole.claim, &claim) {
                (None, claim) if rank == 0 => whole.claim.clone_from(claim),
                (None, None) => {}
                (Some(all), Some(one))
                    if all.collective == Collective::Alltoall && one.collective == all.collective =>
                {
                    all.counts.extend(&one.counts);
                    all.received.extend(&one.received);
                }
                (Some(all), Some(one)) if all == one => {}
                _ => return Err(Error::rejected(format!("ranks 0 and {rank} claim to implement different things"))),
            }
        }
        Ok(whole)
    }

    /// The same for parts that came from the other ranks.
    #[doc(hidden)]
    pub fn join_received(&self, parts: Vec<Verbatim>) -> Result<Self> {
        self.join(&Vec::from_iter(parts.into_iter().map(|Verbatim(part)| part)))
    }

    /// Adds the operations of `other` after those of the same ranks here. Its i-th buffer becomes `buffers[i]`.
    /// Its claims are left out, since what it starts with is no longer what the whole does.
    #[doc(hidden)]
    pub fn append(&mut self, other: &Self, buffers: &[BufferId]) {
        for from in &other.ranks {
            let to = self.rank_mut(from.id).expect("both schedules hold the same ranks");
            other.buffer_ids().for_each(|id| to.set_length(buffers[id.index()], from.length(id)));
        }
        self.append_at(other, &buffers.iter().map(|buffer| buffer.region(0..0)).collect::<Vec<_>>());
    }

    /// The same, with its i-th buffer starting where `homes[i]` does, which must have room for it.
    #[doc(hidden)]
    pub fn append_at(&mut self, other: &Self, homes: &[Region]) {
        for source in &other.origins.sources {
            if !self.origins.sources.iter().any(|known| known.name == source.name) {
                self.origins.sources.push(source.clone());
            }
        }
        let scopes = Arc::make_mut(&mut self.origins.scopes);
        let first = scopes.len() as u32;
        let moved = |scope: u32| if scope == Origin::NO_SCOPE { scope } else { scope + first };
        scopes.extend(other.origins.scopes.iter().map(|(parent, frame)| (moved(*parent), frame.clone())));
        for from in &other.ranks {
            let position = self.position(from.id).expect("both schedules hold the same ranks");
            let to = &mut self.ranks[position];
            let before = to.len();
            for mut op in from.ops().cloned() {
                op.action.map_regions(|_, region| {
                    let own = self.layouts.adopt(&other.layouts, region);
                    self.layouts.moved(own, 0, homes[region.buffer.index()])
                });
                op.origin.scope = moved(op.origin.scope);
                to.push(op);
            }
            from.edges().for_each(|(earlier, later, order)| to.order(before + earlier, before + later, order));
        }
    }
}
