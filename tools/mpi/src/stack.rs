//! Runs the compiler on a stack of its own, since the program may call MPI from a thread that has only 16 KiB.

/// As much as a main thread usually has, which the language's limit on nesting assumes. Untouched pages cost nothing.
const STACK_BYTES: usize = 8 << 20;

/// Runs `body` on this thread, and on a new stack.
///
/// It does not ask how much is left of the old one, which cannot be known in a user-level thread.
#[cold]
#[inline(never)]
pub fn on_large_stack<T>(body: impl FnOnce() -> T) -> T {
    stacker::grow(STACK_BYTES, body)
}
