//! Small collective decisions: every rank reports to rank 0, which decides and answers each.
//!
//! Loading and setup use these, so that an error which one rank finds is returned on all of them before any data moves.

use goalc_base::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Communicator;

/// A result as it is sent, with the error reduced to its kind and text.
type WireResult<T> = Result<T, (ErrorKind, String)>;

impl Communicator {
    /// Gives every rank the first error that any has. All ranks must call this.
    pub fn agree<T>(&self, own: Result<T>) -> Result<T> {
        let outcome = own.as_ref().map(drop).map_err(Error::clone);
        self.decide_on_root(outcome, Ok)?;
        own
    }

    /// Refuses to go on unless all ranks have the same digests. Each comes with a plural noun for what it is a digest of.
    #[doc(hidden)]
    pub fn ensure_same(&self, given: &[(impl std::fmt::Display, u64)]) -> Result<()> {
        let own_digests: Vec<u64> = given.iter().map(|(_, digest)| *digest).collect();
        self.decide_on_root(Ok(own_digests), |ranks| {
            for (rank, digests) in ranks.iter().enumerate() {
                for ((what, own), theirs) in given.iter().zip(digests) {
                    if own != theirs {
                        return Err(different(rank, what));
                    }
                }
            }
            Ok(vec![(); ranks.len()])
        })
    }

    /// Gathers every rank's report on rank 0, calls `decide` there, and scatters its answers, one for each rank.
    ///
    /// All ranks must call this. The error of the lowest rank, or else that of `decide`, is returned on all.
    pub(crate) fn decide_on_root<R, A>(
        &self,
        report: Result<R>,
        decide: impl FnOnce(Vec<R>) -> Result<Vec<A>>,
    ) -> Result<A>
    where
        R: Serialize + DeserializeOwned,
        A: Serialize + DeserializeOwned,
    {
        let reports = self.discover(vec![(0, encode(report.as_ref()))])?;
        let decision = (self.rank() == 0).then(|| {
            report?;
            decide(reports.into_iter().map(|(_, bytes)| decode(&bytes)).collect::<Result<_>>()?)
        });
        let answers = match &decision {
            Some(Ok(answers)) => answers.iter().map(|answer| encode(Ok(answer))).collect(),
            Some(Err(error)) => vec![encode::<A>(Err(error)); self.size()],
            None => Vec::new(),
        };
        let received = self.discover(answers.into_iter().enumerate().collect())?;
        // Rank 0 returns the error itself, and not what is left of it as text.
        decision.transpose()?;
        decode(received.first().map_or(&[], |(_, bytes)| bytes))
    }
}

/// The error for a rank that was not given the same `what` as rank 0.
pub fn different(rank: usize, what: impl std::fmt::Display) -> Error {
    Error::rejected(format!("ranks 0 and {rank} were given different {what}"))
}

fn encode<T: Serialize>(value: Result<&T, &Error>) -> Vec<u8> {
    let value: WireResult<&T> = value.map_err(|error| (error.kind(), error.to_string()));
    postcard::to_stdvec(&value).expect("what the ranks exchange is plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let value: WireResult<T> = postcard::from_bytes(bytes).map_err(|_| {
        Error::failed("the ranks do not make the same calls in the same order, or are of different builds")
    })?;
    value.map_err(|(kind, message)| Error::new(kind, message))
}
