//! The built-in reductions. Their loops are compiled once more for AVX2, and the CPU chooses as they run.

use std::any::TypeId;

use bytemuck::Pod;

/// A type of number.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "each is named after its type")]
pub enum Number {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

/// A built-in way to combine two numbers. Floats have only the first four.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Operator {
    /// Integers wrap.
    Sum,
    /// Integers wrap.
    Product,
    /// The lesser.
    Min,
    /// The greater.
    Max,
    /// Bit by bit.
    BitAnd,
    /// Bit by bit.
    BitOr,
    /// Bit by bit.
    BitXor,
    /// One if neither is zero, and otherwise zero.
    And,
    /// One if either is not zero, and otherwise zero.
    Or,
    /// One if just one is not zero, and otherwise zero.
    Xor,
}

impl Operator {
    #[doc(hidden)]
    pub const ALL: [Self; 10] = {
        use Operator::*;
        [Sum, Product, Min, Max, BitAnd, BitOr, BitXor, And, Or, Xor]
    };

    pub(super) const NAMES: [&str; 10] = [
        "sum",
        "product",
        "min",
        "max",
        "bitwise and",
        "bitwise or",
        "bitwise xor",
        "logical and",
        "logical or",
        "logical xor",
    ];
}

impl Number {
    #[doc(hidden)]
    pub const ALL: [Self; 10] = {
        use Number::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64]
    };

    pub(super) const NAMES: [&str; 10] = [
        "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32",
        "float64",
    ];

    /// The number that a Rust type is, if it is one.
    #[inline(always)]
    pub(crate) fn of<I: 'static>() -> Option<Self> {
        macro_rules! find {
            ($($type:ty => $number:expr),*) => {$(
                if TypeId::of::<I>() == TypeId::of::<$type>() {
                    return Some($number);
                }
            )*};
        }
        use Number::*;
        let [isize, usize] = if usize::BITS == 64 { [I64, U64] } else { [I32, U32] };
        find!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64);
        find!(isize => isize, usize => usize, f32 => F32, f64 => F64);
        None
    }

    #[inline(always)]
    pub(super) fn size(self) -> usize {
        [1, 1, 2, 2, 4, 4, 8, 8, 4, 8][self as usize]
    }

    /// Its function for an operator, if it has one.
    #[inline(always)]
    pub(super) fn combine(self, operator: Operator) -> Option<Combine> {
        FUNCTIONS[self as usize][operator as usize]
    }

    /// Its bit in a signature. Bytes have none, since they stand for any type.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn signature(self) -> u16 {
        if matches!(self, Self::I8 | Self::U8) { 0 } else { 1 << self as u16 }
    }
}

/// Replaces each item of `later` with `combine` of the one in `earlier` and itself. Neither need be aligned.
#[inline(always)]
pub(super) fn each<I: Pod>(earlier: &[u8], later: &mut [u8], combine: impl Fn(I, I) -> I) {
    for n in 0..earlier.len().min(later.len()) / size_of::<I>() {
        // SAFETY: both have so many items, and any bytes are one.
        unsafe {
            let (earlier, later) =
                (earlier.as_ptr().cast::<I>().add(n), later.as_mut_ptr().cast::<I>().add(n));
            later.write_unaligned(combine(earlier.read_unaligned(), later.read_unaligned()));
        }
    }
}

/// `each`, with the widest vectors that are worth while.
#[inline(always)]
fn widely<I: Pod>(earlier: &[u8], later: &mut [u8], combine: impl Fn(I, I) -> I) {
    #[cfg(target_arch = "x86_64")]
    if later.len() >= 64 && is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<I: Pod>(earlier: &[u8], later: &mut [u8], combine: impl Fn(I, I) -> I) {
            each(earlier, later, combine);
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { wide(earlier, later, combine) };
    }
    each(earlier, later, combine);
}

/// Combines a run of earlier items into one of later items, given two words of its own.
pub(super) type Combine = unsafe fn((usize, usize), &[u8], &mut [u8]);

macro_rules! function {
    ($type:ty, $combine:expr) => {
        Some(|_, earlier, later| widely::<$type>(earlier, later, $combine))
    };
}

/// The functions of one number. Only the order of two integers depends on their sign, so `$bits` has none.
macro_rules! functions {
    (float $type:ty) => {
        functions!($type, function!($type, |a, b| a + b), function!($type, |a, b| a * b), [None; 6])
    };
    ($type:ty, $sum:expr, $product:expr, $rest:expr) => {{
        let min: Option<Combine> = function!($type, |a, b| if b < a { b } else { a });
        let max: Option<Combine> = function!($type, |a, b| if b > a { b } else { a });
        let [and, or, xor, both, either, one]: [Option<Combine>; 6] = $rest;
        [$sum, $product, min, max, and, or, xor, both, either, one]
    }};
    ($type:ty, $bits:ty) => {
        functions!(
            $type,
            function!($bits, <$bits>::wrapping_add),
            function!($bits, <$bits>::wrapping_mul),
            [
                function!($bits, |a, b| a & b),
                function!($bits, |a, b| a | b),
                function!($bits, |a, b| a ^ b),
                function!($bits, |a, b| ((a != 0) & (b != 0)).into()),
                function!($bits, |a, b| (a | b != 0).into()),
                function!($bits, |a, b| ((a != 0) ^ (b != 0)).into()),
            ]
        )
    };
}

static FUNCTIONS: [[Option<Combine>; 10]; 10] = [
    functions!(i8, u8),
    functions!(u8, u8),
    functions!(i16, u16),
    functions!(u16, u16),
    functions!(i32, u32),
    functions!(u32, u32),
    functions!(i64, u64),
    functions!(u64, u64),
    functions!(float f32),
    functions!(float f64),
];

#[cfg(test)]
mod tests {
    use super::*;

    /// What the operator gives, worked out on wide integers.
    fn expected(operator: Operator, a: i128, b: i128) -> i128 {
        let (p, q) = (a != 0, b != 0);
        let logical = [p && q, p || q, p != q].map(i128::from);
        let all = [a + b, a.wrapping_mul(b), a.min(b), a.max(b), a & b, a | b, a ^ b];
        all.into_iter().chain(logical).nth(operator as usize).unwrap()
    }

    fn check<I: Pod + PartialEq + std::fmt::Debug>(from: fn(i128) -> I, to: fn(I) -> i128) {
        let (number, mut random) = (Number::of::<I>().unwrap(), fastrand::Rng::with_seed(1));
        assert_eq!(number.size(), size_of::<I>());
        for operator in
            Operator::ALL.into_iter().filter(|&operator| number.combine(operator).is_some())
        {
            for count in [1, 7, 131] {
                let mut draw = || Vec::from_iter((0..count).map(|_| from(random.i128(-3..4) * 41)));
                let (earlier, later) = (draw(), draw());
                let want = earlier
                    .iter()
                    .zip(&later)
                    .map(|(&a, &b)| from(expected(operator, to(a), to(b))));
                // The first byte puts the items out of alignment.
                let mut bytes = [&[0], bytemuck::cast_slice(&later)].concat();
                let combine = number.combine(operator).unwrap();
                // SAFETY: a built-in function needs nothing.
                unsafe { combine((0, 0), bytemuck::cast_slice(&earlier), &mut bytes[1..]) };
                let got = bytes[1..].chunks(size_of::<I>()).map(bytemuck::pod_read_unaligned::<I>);
                assert_eq!(Vec::from_iter(got), Vec::from_iter(want), "{number:?} {operator:?}");
            }
        }
    }

    #[test]
    fn every_operator_is_right_for_every_number_at_short_and_long_lengths() {
        macro_rules! all {
            ($($type:ty),*) => {$(check::<$type>(|wide| wide as $type, |item| item as i128);)*};
        }
        all!(i8, u8, i16, u16, i32, u32, i64, u64, isize, usize, f32, f64);
        assert_eq!(Number::of::<[f32; 2]>(), None);
    }
}
