//! Which of a program's operations must wait for which, once they are spread over streams.

use crate::gpu::program::{BufferId, Op, Program};

/// The streams for kernels. Uploads and downloads each have one more.
pub(super) const STREAMS: usize = 4;
pub(super) const LANES: usize = STREAMS + 2;

pub(super) fn lane(op: &Op) -> usize {
    match op {
        Op::Launch(launch) => launch.stream,
        Op::Upload(..) => STREAMS,
        Op::Download(..) => STREAMS + 1,
    }
}

/// What an operation only reads, and what it writes.
fn accesses(op: &Op) -> (&[BufferId], &[BufferId]) {
    match op {
        Op::Launch(launch) => launch.buffers.split_at(launch.kernel.inputs),
        Op::Upload(_, buffer) => (&[], std::slice::from_ref(buffer)),
        Op::Download(_, buffer) => (std::slice::from_ref(buffer), &[]),
    }
}

/// For each operation, those on other lanes that it must follow: the last writer of each of its
/// buffers, and the readers of each that it overwrites.
pub(super) fn waits(program: &Program) -> Vec<Vec<usize>> {
    let mut writers = vec![None; program.buffers.len()];
    let mut readers = vec![[None; LANES]; program.buffers.len()];
    // The last operation of each lane that each lane has followed.
    let mut followed = [[None; LANES]; LANES];
    let waits_of = |(index, op): (usize, &Op)| {
        let (own, (read, written)) = (lane(op), accesses(op));
        let mut needed = followed[own];
        let earlier = read.iter().chain(written).map(|&buffer| writers[buffer]);
        for other in earlier.chain(written.iter().flat_map(|&buffer| readers[buffer])).flatten() {
            let last = &mut needed[lane(&program.ops[other])];
            *last = Some(other).max(*last);
        }
        read.iter().for_each(|&buffer| readers[buffer][own] = Some(index));
        written.iter().for_each(|&buffer| writers[buffer] = Some(index));
        let before = std::mem::replace(&mut followed[own], needed);
        let is_new = |&other: &usize| other != own && needed[other] != before[other];
        (0..LANES).filter(is_new).filter_map(|other| needed[other]).collect()
    };
    program.ops.iter().enumerate().map(waits_of).collect()
}

#[cfg(test)]
mod tests {
    use quantkiln_data::Simulator;

    use super::*;
    use crate::{FactorSet, gpu};

    /// No backend of the tests runs streams side by side, so a race would not show in their results.
    #[test]
    fn operations_that_share_a_buffer_keep_their_order() {
        let panel = Simulator::new(3, 2).generate().unwrap();
        let more = "cs_rank(ema(close, 9), method=dense) + ts_std(open, 5, own_rows=true)";
        let set = FactorSet::named("alpha101").unwrap().with("more", more).unwrap();
        let set = set.with_stand_ins(&panel).unwrap();
        let (plan, tables) = (set.plan(), gpu::tables(set.plan(), &panel));
        for resident in [false, true] {
            let steps = (0..plan.steps.len()).filter(|&id| !plan.steps[id].inputs.is_empty());
            let (steps, tables) = (steps.collect(), &tables);
            let work =
                gpu::steps::Work { plan, tables, days: 5, steps, streams: STREAMS, resident };
            let program = work.program(5000, 3000);
            let (ops, waits) = (&program.ops, waits(&program));
            // For each operation, the last one of each lane that is sure to have ended with it.
            let mut ended: Vec<[Option<usize>; LANES]> = Vec::new();
            for (index, op) in ops.iter().enumerate() {
                let previous = ops[..index].iter().rposition(|other| lane(other) == lane(op));
                let direct = || waits[index].iter().chain(&previous);
                let mut known: [_; LANES] =
                    std::array::from_fn(|of| direct().filter_map(|&op| ended[op][of]).max());
                let (read, written) = accesses(op);
                assert!(!read.iter().any(|buffer| written.contains(buffer)));
                for (earlier, other) in ops[..index].iter().enumerate() {
                    let (other_read, other_written) = accesses(other);
                    let clashes = written.iter().any(|buffer| other_read.contains(buffer))
                        || read.iter().chain(written).any(|buffer| other_written.contains(buffer));
                    assert!(!clashes || known[lane(other)] >= Some(earlier), "{earlier}, {index}");
                }
                known[lane(op)] = Some(index);
                ended.push(known);
            }
            assert!((0..STREAMS).all(|stream| ops.iter().any(|op| lane(op) == stream)));
        }
    }
}
