//! Elementwise programs, a chunk at a time, so that intermediate values stay in the first cache.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::{
    cpu::{Buffer, Element, Kernel, Level, Vector},
    ops::Elementwise,
    plan::{Operand, Program},
};

const CHUNK_BYTES: usize = 2048;

/// All slices have one length, which is a multiple of the lanes.
pub(crate) fn fused<T: Element>(
    level: Level,
    program: &Program,
    inputs: &[&[T]],
    out: &mut [T],
    scratch: &mut Buffer<T>,
) {
    let chunk = out.len().min(CHUNK_BYTES / size_of::<T>());
    if chunk > 0 {
        let scratch = scratch.first(chunk * (program.constants.len() + program.instructions.len()));
        level.run(Fused { program, inputs, out, scratch, chunk });
    }
}

struct Fused<'a, T> {
    program: &'a Program,
    inputs: &'a [&'a [T]],
    out: &'a mut [T],
    scratch: &'a mut [T],
    chunk: usize,
}

impl<T: Element> Kernel<T> for Fused<'_, T> {
    #[inline(always)]
    fn run<V: Vector<Element = T>>(self, unit: V) {
        let Self { program, inputs, out, scratch, chunk } = self;
        let (constants, values) = scratch.split_at_mut(chunk * program.constants.len());
        for (room, &constant) in constants.chunks_mut(chunk).zip(&program.constants) {
            room.fill(T::from_f64(constant).finite());
        }
        let last = program.instructions.len() - 1;
        for (index, out) in out.chunks_mut(chunk).enumerate() {
            let len = out.len();
            for (at, instruction) in program.instructions.iter().enumerate() {
                let (earlier, rest) = values.split_at_mut(at * chunk);
                let mut operands: [&[V::Raw]; 3] = [&[]; 3];
                for (slice, operand) in operands.iter_mut().zip(instruction.operands) {
                    let from = match operand {
                        Operand::Input(input) => &inputs[input][index * chunk..],
                        Operand::Constant(constant) => &constants[constant * chunk..],
                        Operand::Value(value) => &earlier[value * chunk..],
                    };
                    *slice = cast_slice(&from[..len]);
                }
                let target = if at == last { &mut *out } else { &mut rest[..len] };
                apply(unit, instruction.op, operands, cast_slice_mut(target));
            }
        }
    }
}

#[inline(always)]
fn apply<V: Vector>(unit: V, op: Elementwise, [a, b, c]: [&[V::Raw]; 3], out: &mut [V::Raw]) {
    let (a, b, c) = (&a[..out.len()], &b[..out.len()], &c[..out.len()]);
    // One loop for each operator, with the choice outside it.
    macro_rules! loops {
        ($($name:ident)*) => {
            match op {$(
                Elementwise::$name => for (at, out) in out.iter_mut().enumerate() {
                    let (a, b, c) = (unit.wrap(a[at]), unit.wrap(b[at]), unit.wrap(c[at]));
                    *out = Elementwise::$name.apply(a, b, c).raw();
                },
            )*}
        };
    }
    loops! {
        Copy Neg Abs Sign Sqrt Log Exp Tanh Floor Not IsMissing Add Sub Mul Div Pow Min Max Less
        LessOrEqual Equal And Or Fill Filter Where Sum Difference Gap Flush Coarse
    }
}
