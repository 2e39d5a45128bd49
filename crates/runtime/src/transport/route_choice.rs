//! Finds out whether large messages from one peer come faster through the ring or by a single copy.
//!
//! That depends on the processor, on where the two ranks run, and on what the system charges for pinning pages. Either
//! way can be twice as fast as the other. So the receiver times both now and then, for each power of two of the size
//! and each [use](Use) of a message.

use std::time::Duration;

/// A route's time is the least of so many messages in a row, since some fault pages in or wait for their sender.
const TRIALS: u32 = 4;
/// After so many messages the slower route is tried again. The faster one is timed all along.
const PERIOD: u32 = 256;
/// A single copy is taken to cost this many times what its receiver sees, since the sender too must wait for its end.
const HANDICAP: f32 = 1.15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Ring,
    SingleCopy,
}

/// What a receiver does beside taking a message, which changes the faster route.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub reduces: bool,
    /// Whether it sends to that peer meanwhile, so that neither has time to spare for the other.
    pub sends: bool,
}

impl Use {
    fn number(self) -> usize {
        2 * usize::from(self.reduces) + usize::from(self.sends)
    }
}

/// Times are in seconds for each byte.
#[derive(Clone, Copy)]
struct Trials {
    messages: u32,
    /// The latest of each route. It is 0 if that is to be tried.
    times: [f32; 2],
    /// The messages so far of the current route's next time, and their least.
    next: (u32, f32),
}

const UNTRIED: Trials = Trials { messages: 0, times: [0.0; 2], next: (0, f32::INFINITY) };

impl Trials {
    fn route(&self) -> Route {
        if self.times[0] <= HANDICAP * self.times[1] { Route::Ring } else { Route::SingleCopy }
    }

    /// A message that was sent before the route changed does not count.
    fn note(&mut self, route: Route, time: f32) {
        if route != self.route() {
            return;
        }
        (self.messages, self.next) = (self.messages + 1, (self.next.0 + 1, self.next.1.min(time)));
        if self.next.0 == TRIALS {
            self.times[route as usize] = std::mem::replace(&mut self.next, UNTRIED.next).1;
            if self.messages >= PERIOD {
                (self.messages, self.times[1 - route as usize]) = (0, 0.0);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct SizeClass {
    by_use: [Trials; 4],
    /// That of its last message.
    last_use: usize,
}

pub struct RouteChoice([SizeClass; usize::BITS as usize]);

/// The bit that stands for messages of about so many bytes.
pub fn size_class(bytes: usize) -> u32 {
    bytes.max(1).ilog2()
}

impl RouteChoice {
    pub fn new() -> Self {
        Self([SizeClass { by_use: [UNTRIED; 4], last_use: 0 }; _])
    }

    pub fn route(&self, bytes: usize, purpose: Use) -> Route {
        self.0[size_class(bytes) as usize].by_use[purpose.number()].route()
    }

    /// Takes note of a message, and says whether the next ones of its size should be offered for a single copy. A sender
    /// does not know their use, and two uses may take turns, as the halves of an allreduce do.
    pub fn after(&mut self, bytes: usize, purpose: Use, route: Route, time: Duration) -> bool {
        let class = &mut self.0[size_class(bytes) as usize];
        class.by_use[purpose.number()].note(route, time.as_secs_f32() / bytes as f32);
        let recent = [purpose.number(), std::mem::replace(&mut class.last_use, purpose.number())];
        recent.iter().any(|&own| class.by_use[own].route() == Route::SingleCopy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faster_route_takes_all_but_the_trials_and_a_change_is_noticed() {
        let (mut choice, reduction) = (RouteChoice::new(), Use { reduces: true, sends: false });
        let mut is_offered = false;
        for faster in [Route::SingleCopy, Route::Ring, Route::SingleCopy] {
            let mut slow_messages = 0;
            for message in 0..3 * PERIOD {
                // Reductions of the same size come in between, and are always faster through the ring.
                for (purpose, faster) in [(Use::default(), faster), (reduction, Route::Ring)] {
                    let route = if is_offered { choice.route(1 << 20, purpose) } else { Route::Ring };
                    slow_messages += u32::from(route != faster && message >= 2 * PERIOD);
                    let time = Duration::from_micros(if route == faster { 50 } else { 90 });
                    is_offered = choice.after(1 << 20, purpose, route, time);
                }
            }
            assert!((1..=2 * TRIALS).contains(&slow_messages), "{slow_messages}");
        }
    }
}
