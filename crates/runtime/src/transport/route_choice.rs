//! Finds out whether large messages from one peer come faster through the ring or by a single copy.
//!
//! That depends on the processor, on where the two ranks run, and on what the system charges for pinning pages. Either
//! way can be twice as fast as the other. So the receiver times both now and then, for each power of two of the size.

use std::time::Duration;

/// The messages that are timed in each way. The least time counts, since the first may fault pages in.
const TRIALS: u32 = 3;
/// The messages of one size class from one round of trials to the next.
const PERIOD: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Ring,
    SingleCopy,
}

#[derive(Clone, Copy)]
struct SizeClass {
    messages: u32,
    /// For each route, the trials so far and their least seconds for each byte.
    trials: [(u32, f32); 2],
}

const UNTRIED: SizeClass = SizeClass { messages: 0, trials: [(0, f32::INFINITY); 2] };

pub struct RouteChoice([SizeClass; usize::BITS as usize]);

/// The bit that stands for messages of about so many bytes.
pub fn size_class(bytes: usize) -> u32 {
    bytes.max(1).ilog2()
}

impl RouteChoice {
    pub fn new() -> Self {
        Self([UNTRIED; _])
    }

    /// Takes note of a message, and returns the route for the next ones of its size. The ring is tried first.
    pub fn after(&mut self, bytes: usize, route: Route, time: Duration) -> Route {
        let class = &mut self.0[size_class(bytes) as usize];
        let (count, least) = &mut class.trials[route as usize];
        if *count < TRIALS {
            (*count, *least) = (*count + 1, least.min(time.as_secs_f32() / bytes as f32));
        }
        class.messages += 1;
        if class.messages == PERIOD {
            *class = UNTRIED;
        }
        match class.trials {
            [(..TRIALS, _), _] => Route::Ring,
            [(_, ring), (TRIALS, single_copy)] if ring <= single_copy => Route::Ring,
            _ => Route::SingleCopy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faster_route_takes_all_but_the_trials_and_a_change_is_noticed() {
        let (mut choice, mut route) = (RouteChoice::new(), Route::Ring);
        for faster in [Route::SingleCopy, Route::Ring, Route::SingleCopy] {
            let mut slow_messages = 0;
            for _ in 0..PERIOD {
                slow_messages += u32::from(route != faster);
                route = choice.after(1 << 20, route, Duration::from_micros(if route == faster { 50 } else { 90 }));
            }
            assert!((TRIALS - 1..=TRIALS + 1).contains(&slow_messages), "{slow_messages}");
        }
    }
}
