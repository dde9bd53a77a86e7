//! Windows that count something other than the panel's rows.

use super::Strips;
use crate::{
    cpu::{Buffer, Element},
    ops::Window,
    timeline::{NOWHERE, Timeline},
};

/// A window's inputs and its result, on their own axis.
pub(crate) type Packed<T> = [Buffer<T>; 3];

/// Runs a window along a timeline.
pub(crate) fn along<T: Element>(
    Timeline { sources, places }: &Timeline,
    Strips { x, y, out, carry }: Strips<T>,
    [packed_x, packed_y, packed_out]: &mut Packed<T>,
    run: impl FnOnce(Strips<T>),
) {
    let packed_x = gather(x, sources, packed_x.first(sources.len()));
    let packed_y = match std::ptr::eq(x, y) {
        true => packed_x,
        false => gather(y, sources, packed_y.first(sources.len())),
    };
    run(Strips { x: packed_x, y: packed_y, out: packed_out.first(sources.len()), carry });
    gather(packed_out, places, out);
}

fn gather<'a, T: Element>(from: &[T], cells: &[u32], into: &'a mut [T]) -> &'a [T] {
    for (into, &cell) in into.iter_mut().zip(cells) {
        *into = *from.get(cell as usize).unwrap_or(&T::NAN);
    }
    into
}

/// The timeline of the rows in which each lane has the window's inputs.
pub(crate) fn of_values<T: Element>(window: Window, lanes: usize, x: &[T], y: &[T]) -> Timeline {
    let (mut sources, mut places) = (vec![NOWHERE; x.len()], vec![NOWHERE; x.len()]);
    let mut next: Vec<usize> = (0..lanes).collect();
    for (cell, lane) in (0..x.len()).zip((0..lanes).cycle()) {
        if window.is_own_row(x[cell], y[cell]) {
            (sources[next[lane]], places[cell]) = (cell as u32, next[lane] as u32);
            next[lane] += lanes;
        }
    }
    Timeline { sources, places }
}
