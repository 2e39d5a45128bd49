//! How the ranks come to one view: each tells rank 0, which answers all.

use goalc_base::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Communicator;

/// A result that can travel.
type Reply<T> = Result<T, (ErrorKind, String)>;

impl Communicator {
    /// Gives every rank the first error that any has. All ranks must call this.
    pub fn agree<T>(&self, own: Result<T>) -> Result<T> {
        self.consult(own.as_ref().map(drop).map_err(Error::clone), Ok).and(own)
    }

    /// Refuses to go on unless all ranks have the same digests, each of which comes with a plural that says of what.
    #[doc(hidden)]
    pub fn ensure_same(&self, given: &[(impl std::fmt::Display, u64)]) -> Result<()> {
        self.consult(Ok(Vec::from_iter(given.iter().map(|given| given.1))), |ranks| {
            for (rank, digests) in ranks.iter().enumerate() {
                if let Some(((what, _), _)) = given.iter().zip(digests).find(|(own, other)| own.1 != **other) {
                    return Err(different(rank, what));
                }
            }
            Ok(vec![(); ranks.len()])
        })
    }

    /// Rank 0 hears every rank's question, and gives each its answer. The first error becomes everyone's.
    pub(crate) fn consult<Q, A>(&self, question: Result<Q>, decide: impl FnOnce(Vec<Q>) -> Result<Vec<A>>) -> Result<A>
    where
        Q: Serialize + DeserializeOwned,
        A: Serialize + DeserializeOwned,
    {
        let questions = self.discover(vec![(0, encode(question.as_ref()))])?;
        let decision = (self.rank() == 0).then(|| {
            question?;
            decide(questions.into_iter().map(|(_, bytes)| decode(&bytes)).collect::<Result<_>>()?)
        });
        let answers = match &decision {
            Some(Ok(answers)) => answers.iter().map(|answer| encode(Ok(answer))).collect(),
            Some(Err(error)) => vec![encode::<A>(Err(error)); self.size()],
            None => Vec::new(),
        };
        let answer = self.discover(answers.into_iter().enumerate().collect())?;
        decision.transpose()?;
        decode(answer.first().map_or(&[], |(_, bytes)| bytes))
    }
}

pub(crate) fn different(rank: usize, what: impl std::fmt::Display) -> Error {
    Error::rejected(format!("ranks 0 and {rank} were given different {what}"))
}

fn encode<T: Serialize>(value: Result<&T, &Error>) -> Vec<u8> {
    let reply: Reply<&T> = value.map_err(|error| (error.kind(), error.to_string()));
    postcard::to_stdvec(&reply).expect("what the ranks exchange is plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let reply: Reply<T> = postcard::from_bytes(bytes).map_err(|_| {
        Error::failed("the ranks do not make the same calls in the same order, or are of different builds")
    })?;
    reply.map_err(|(kind, message)| Error::new(kind, message))
}
