//! [`Real`] for SIMD vectors, and the choice among them at run time.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use bytemuck::Pod;
use pulp::Simd;

use super::spares::Spares;
use crate::ops::Real;

/// The lanes of the widest vector. Buffers are padded and aligned to this many values.
pub(crate) const MOST_LANES: usize = 16;

/// `f32` or `f64`.
pub(crate) trait Element:
    Vector<Element = Self, Raw = Self> + Real<Mask = bool> + Pod + Send + Sync
{
    const NAN: Self;
    type Wide<S: Simd>: Vector<Element = Self>;

    fn wide<S: Simd>(simd: S) -> Self::Wide<S>;
    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
    /// A whole number below 2²³, without the cost of a saturating conversion.
    fn to_index(self) -> usize;
    fn spares() -> &'static Spares<Self>;
}

/// A [`Real`] that lives in memory.
pub(crate) trait Vector: Real {
    type Element: Element;
    type Raw: Pod;
    const LANES: usize = size_of::<Self::Raw>() / size_of::<Self::Element>();

    fn wrap(self, raw: Self::Raw) -> Self;
    fn raw(self) -> Self::Raw;
    /// The lesser and the greater of two values that are present, and not zeros of opposite sign.
    fn ordered(self, other: Self) -> [Self; 2];
}

/// Work that is compiled once for each instruction set.
pub(crate) trait Kernel<T: Element> {
    /// `unit` is any value of the vector type, from which others are made.
    fn run<V: Vector<Element = T>>(self, unit: V);
}

/// The instruction set that kernels run with. Every level gives the same bits.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Level {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
}

impl Level {
    /// The levels that this processor has, widest first.
    pub(crate) fn available() -> impl Iterator<Item = Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Self::Neon),
            Some(Self::Scalar),
        ];
        levels.into_iter().flatten()
    }

    pub(crate) fn best() -> Self {
        Self::available().next().unwrap_or(Self::Scalar)
    }

    fn name_and_bytes(self) -> (&'static str, usize) {
        match self {
            Self::Scalar => ("no SIMD", 0),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => ("AVX2", 32),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => ("AVX-512", 64),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => ("NEON", 16),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.name_and_bytes().0
    }

    pub(crate) fn lanes<T>(self) -> usize {
        (self.name_and_bytes().1 / size_of::<T>()).max(1)
    }

    pub(crate) fn run<T: Element, K: Kernel<T>>(self, kernel: K) {
        struct Vectorized<K, T>(K, std::marker::PhantomData<T>);

        impl<T: Element, K: Kernel<T>> pulp::WithSimd for Vectorized<K, T> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                self.0.run(T::wide(simd));
            }
        }

        let vectorized = Vectorized(kernel, std::marker::PhantomData);
        match self {
            Self::Scalar => vectorized.0.run(T::NAN),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => Simd::vectorize(simd, vectorized),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => Simd::vectorize(simd, vectorized),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(simd) => Simd::vectorize(simd, vectorized),
        }
    }
}

macro_rules! operators {
    ($wide:ident: $($trait:ident $method:ident $function:ident),*) => {$(
        impl<S: Simd> $trait for $wide<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.1.$function(self.0, other.0), self.1)
            }
        }
    )*};
}

macro_rules! vector {
    (
        $float:ident, $wide:ident($raw:ident), $mask:ident($raw_mask:ident),
        arithmetic: $add:ident $sub:ident $mul:ident $div:ident $neg:ident $abs:ident $sqrt:ident,
        choice: $splat:ident $below:ident $at_most:ident $equals:ident $select:ident $min:ident $max:ident,
        logic: $and:ident $or:ident $not:ident
    ) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $wide<S: Simd>(S::$raw, S);

        #[derive(Clone, Copy)]
        pub(crate) struct $mask<S: Simd>(S::$raw_mask, S);

        operators!($wide: Add add $add, Sub sub $sub, Mul mul $mul, Div div $div);
        operators!($mask: BitAnd bitand $and, BitOr bitor $or);

        impl<S: Simd> Neg for $wide<S> {
            type Output = Self;

            #[inline(always)]
            fn neg(self) -> Self {
                Self(self.1.$neg(self.0), self.1)
            }
        }

        impl<S: Simd> Not for $mask<S> {
            type Output = Self;

            #[inline(always)]
            fn not(self) -> Self {
                Self(self.1.$not(self.0), self.1)
            }
        }

        impl<S: Simd> $wide<S> {
            #[inline(always)]
            fn by_lane(mut self, other: Self, function: impl Fn($float, $float) -> $float) -> Self {
                let lanes: &mut [$float] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut self.0));
                let others: &[$float] = bytemuck::cast_slice(std::slice::from_ref(&other.0));
                for (lane, other) in lanes.iter_mut().zip(others) {
                    *lane = function(*lane, *other);
                }
                self
            }
        }

        impl<S: Simd> Real for $wide<S> {
            type Mask = $mask<S>;
            const ROUNDING: crate::ops::Rounding = <$float>::ROUNDING;

            #[inline(always)]
            fn constant(self, value: f64) -> Self {
                Self(self.1.$splat(value as $float), self.1)
            }
            /// With every bit set, choosing it is a logical or, which is cheaper than a blend.
            #[inline(always)]
            fn missing(self) -> Self {
                Self(self.1.$splat($float::from_bits(!0)), self.1)
            }
            #[inline(always)]
            fn below(self, other: Self) -> $mask<S> {
                $mask(self.1.$below(self.0, other.0), self.1)
            }
            #[inline(always)]
            fn at_most(self, other: Self) -> $mask<S> {
                $mask(self.1.$at_most(self.0, other.0), self.1)
            }
            #[inline(always)]
            fn equals(self, other: Self) -> $mask<S> {
                $mask(self.1.$equals(self.0, other.0), self.1)
            }
            #[inline(always)]
            fn select(mask: $mask<S>, then: Self, otherwise: Self) -> Self {
                Self(mask.1.$select(mask.0, then.0, otherwise.0), mask.1)
            }
            #[inline(always)]
            fn abs(self) -> Self {
                Self(self.1.$abs(self.0), self.1)
            }
            #[inline(always)]
            fn sqrt(self) -> Self {
                Self(self.1.$sqrt(self.0), self.1)
            }
            #[inline(always)]
            fn floor(self) -> Self {
                self.by_lane(self, |x, _| x.floor())
            }
            #[inline(always)]
            fn ln(self) -> Self {
                self.by_lane(self, |x, _| x.ln())
            }
            #[inline(always)]
            fn exp(self) -> Self {
                self.by_lane(self, |x, _| x.exp())
            }
            #[inline(always)]
            fn tanh(self) -> Self {
                self.by_lane(self, |x, _| x.tanh())
            }
            #[inline(always)]
            fn pow(self, exponent: Self) -> Self {
                self.by_lane(exponent, $float::powf)
            }
        }

        impl<S: Simd> Vector for $wide<S> {
            type Element = $float;
            type Raw = S::$raw;

            #[inline(always)]
            fn wrap(self, raw: S::$raw) -> Self {
                Self(raw, self.1)
            }
            #[inline(always)]
            fn raw(self) -> S::$raw {
                self.0
            }
            #[inline(always)]
            fn ordered(self, other: Self) -> [Self; 2] {
                [Self(self.1.$min(self.0, other.0), self.1), Self(self.1.$max(self.0, other.0), self.1)]
            }
        }

        impl Vector for $float {
            type Element = Self;
            type Raw = Self;

            #[inline(always)]
            fn wrap(self, raw: Self) -> Self {
                raw
            }
            #[inline(always)]
            fn raw(self) -> Self {
                self
            }
            #[inline(always)]
            fn ordered(self, other: Self) -> [Self; 2] {
                if other < self { [other, self] } else { [self, other] }
            }
        }

        impl Element for $float {
            const NAN: Self = $float::NAN;
            type Wide<S: Simd> = $wide<S>;

            #[inline(always)]
            fn wide<S: Simd>(simd: S) -> $wide<S> {
                $wide(simd.$splat(0.0), simd)
            }
            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as $float
            }
            fn spares() -> &'static Spares<Self> {
                static SPARES: Spares<$float> = Spares::new(Vec::new());
                &SPARES
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn to_index(self) -> usize {
                let shift = 1.0 / $float::EPSILON;
                ((self + shift).to_bits() - shift.to_bits()) as usize
            }
        }
    };
}

vector! {
    f32, WideF32(f32s), MaskF32(m32s),
    arithmetic: add_f32s sub_f32s mul_f32s div_f32s neg_f32s abs_f32s sqrt_f32s,
    choice: splat_f32s less_than_f32s less_than_or_equal_f32s equal_f32s select_f32s min_f32s max_f32s,
    logic: and_m32s or_m32s not_m32s
}

vector! {
    f64, WideF64(f64s), MaskF64(m64s),
    arithmetic: add_f64s sub_f64s mul_f64s div_f64s neg_f64s abs_f64s sqrt_f64s,
    choice: splat_f64s less_than_f64s less_than_or_equal_f64s equal_f64s select_f64s min_f64s max_f64s,
    logic: and_m64s or_m64s not_m64s
}
