//! Loading a schedule that is too large for rank 0 to gather whole.
//!
//! Each pair of ranks compares digests of the messages between them. Rank 0 then gathers only the order of each rank's
//! messages, and proves from those that there is no deadlock. The claim is not proved, and the only rewrite is one on
//! which both ends of a message agree without communication.

use std::collections::BTreeMap;

use goalc_base::diagnostic::Diagnostic;
use goalc_base::{Error, Result, digest};
use goalc_schedule::check::{self, Report};
use goalc_schedule::ir::{Collective, Message, Schedule, Verbatim};
use goalc_schedule::passes::{self, Pass};

use crate::communicator::Communicator;

/// Bytes in the smallest segment, as in the `pipeline` pass. It applies to a machine with a lower eager limit.
const SMALLEST_SEGMENT: u64 = 1 << 10;

impl Communicator {
    /// Returns this rank's part as it will run, and what was proved.
    pub(super) fn compile_per_rank(
        &self,
        mut part: Schedule,
        passes: &[Pass],
        max_gathered: u64,
    ) -> Result<(Schedule, Report)> {
        self.agree(refuse_wildcards(&part))?;
        self.agree(self.compare_messages(&part)?)?;
        let mut report = self.prove_deadlock_free(&part, max_gathered)?;
        report.unproved_claim = part.implements();
        report.rank_order = part.claim.as_ref().and_then(|claim| claim.op.as_ref()).map(|_| false);

        // Rank 0 decides, since both ends of a message must cut it alike. Cutting only lets operations start sooner, so
        // it keeps the schedule free of deadlock.
        let is_cut = passes.contains(&Pass::Pipeline)
            && self.hosts().num_hosts() > 1
            && part.implements() != Some(Collective::Barrier);
        let segment = is_cut.then_some(self.uniform_machine().network.eager_limit.max(SMALLEST_SEGMENT));
        if let Some(segment) = self.decide_on_root(Ok(()), |ranks| Ok(vec![segment; ranks.len()]))? {
            part.keep_ensures_of_results()
                .and_then(|()| passes::cut(&mut part, segment))
                .map_err(|error| self.abort(error))?;
        }
        Ok((part, report))
    }

    /// Whether this rank's receives match what the others send to it. The outer error is one of communication.
    fn compare_messages(&self, part: &Schedule) -> Result<Result<()>> {
        let sent_here: BTreeMap<_, _> = self.discover(message_digests(part, true).collect())?.into_iter().collect();
        let awaited: BTreeMap<_, _> = message_digests(part, false).collect();
        let differing = sent_here.keys().chain(awaited.keys()).find(|peer| sent_here.get(peer) != awaited.get(peer));
        Ok(differing.map_or(Ok(()), |peer| {
            Err(Error::rejected(format!(
                "the receives of rank {} from rank {peer} do not match the sends in number, tag, type or size",
                self.rank()
            )))
        }))
    }

    fn prove_deadlock_free(&self, part: &Schedule, max_gathered: u64) -> Result<Report> {
        let order = check::message_order(part);
        let own_operations = order.as_ref().map(Schedule::num_operations).map_err(Error::clone);
        let operations =
            self.decide_on_root(own_operations, |counts| Ok(vec![counts.iter().sum::<u64>(); counts.len()]))?;
        if operations > max_gathered {
            let mut report = Report::default();
            report.warnings.push(format!(
                "deadlock was not checked: the order of messages has {operations} operations, above {max_gathered}"
            ));
            return Ok(report);
        }
        self.decide_on_root(order.map(Verbatim), |orders| {
            let report = check::check_message_order(&part.join_received(orders)?)?;
            Ok(vec![report; self.size()])
        })
    }
}

/// Only a simulation of the whole schedule could tell which message a wildcard takes.
fn refuse_wildcards(part: &Schedule) -> Result<()> {
    let Some((id, op)) = part.ops().find(|(_, op)| op.action.message().is_some_and(Message::has_wildcard)) else {
        return Ok(());
    };
    let diagnostic = Diagnostic::new("a wildcard can run only in a schedule that is small enough to be checked whole");
    Err(part.blame(diagnostic, id.rank, op, "").into())
}

/// For each peer, a digest of the sends to it or of the receives from it. Both ends of a right schedule get the same.
fn message_digests(part: &Schedule, of_sends: bool) -> impl Iterator<Item = (usize, Vec<u8>)> {
    let mut by_peer: BTreeMap<u32, Vec<&Message>> = BTreeMap::new();
    for (_, op) in part.ops().filter(|(_, op)| op.action.is_send() == of_sends) {
        if let Some(message) = op.action.message() {
            by_peer.entry(message.peer).or_default().push(message);
        }
    }
    by_peer.into_iter().map(|(peer, mut messages)| {
        // The sort is stable, so this is the order in which they match.
        messages.sort_by_key(|message| (message.region().is_none(), message.tag));
        let signature = |message: &Message| {
            let element = message.region().map(|region| part.buffer(region.buffer).element);
            (message.tag, element, part.message_bytes(message))
        };
        let signatures: Vec<_> = messages.into_iter().map(signature).collect();
        (peer as usize, digest(&signatures).to_le_bytes().to_vec())
    })
}
