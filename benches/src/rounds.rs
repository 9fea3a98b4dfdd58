//! Taking a measurement many times. The sides take turns, so that a change in the machine's speed reaches all.

use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Each side's outcomes, one a round. The sides also take turns to go first.
pub fn interleave<S, T>(
    rounds: u32,
    sides: &[S],
    mut measure: impl FnMut(&S) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut outcomes: Vec<_> = sides.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds as usize {
        for side in (0..sides.len()).map(|turn| (round + turn) % sides.len()) {
            outcomes[side].push(measure(&sides[side])?);
        }
    }
    Ok(outcomes)
}

/// The least of one time over a side's outcomes, in seconds.
pub fn best<T>(outcomes: &[T], time: impl Fn(&T) -> Duration) -> f64 {
    outcomes.iter().map(time).min().expect("there is a round").as_secs_f64()
}

/// The time on the wall that plain threads take to share a fixed amount of arithmetic. It shows how far this
/// machine lets anything scale.
pub fn plain_threads(threads: usize) -> Duration {
    const PIECES: u32 = 256;
    fn fibonacci(n: u32) -> u32 {
        if n < 2 { n } else { fibonacci(black_box(n - 1)) + fibonacci(black_box(n - 2)) }
    }
    let (start, taken) = (Instant::now(), AtomicU32::new(0));
    let work = || {
        while taken.fetch_add(1, Ordering::Relaxed) < PIECES {
            black_box(fibonacci(26));
        }
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(work)));
        work();
    });
    start.elapsed()
}
