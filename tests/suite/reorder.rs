use anydnn::ErrorKind;
use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
use anydnn::primitive::{Reorder, reorder};
use proptest::prelude::*;

use crate::common::{Guarded, cases, desc, indices, values};
use crate::strategies::{dtype, tag};

fn pair() -> impl Strategy<Value = [MemoryDesc; 2]> {
    let dims = prop_oneof![
        prop::collection::vec(0..7usize, 1..=5),
        prop::collection::vec(1..40usize, 1..=3)
    ];
    dims.prop_flat_map(|dims| {
        let side = || {
            let dims = dims.clone();
            (tag(dims.len()), dtype())
                .prop_map(move |(tag, dtype)| desc(&dims, &tag).with_dtype(dtype))
        };
        [side(), side()]
    })
}

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn round_trips_and_zeroes_the_padding([a, b] in pair()) {
        let (first, values) = Guarded::random(&a, 1);
        let (mut second, mut third) = (Guarded::poisoned(&b), Guarded::poisoned(&a));
        reorder(first.view(), second.view_mut()).unwrap();
        reorder(second.view(), third.view_mut()).unwrap();
        for tensor in [first, second, third] {
            prop_assert_eq!(&tensor.values(), &values);
        }
    }

    #[test]
    fn follows_any_strides(
        axes in prop::collection::vec((1..12usize, 0..30usize), 1..=3),
        offset in 0..9usize,
    ) {
        let (dims, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let from = MemoryDesc::strided(&dims, DType::F32, strides, offset).unwrap();
        let data = values(from.required_len(), 2);
        let larger: Vec<_> = dims.iter().map(|size| size + 2).collect();
        let mut to =
            Guarded::poisoned(&desc(&larger, "abx").sub_view(vec![1; dims.len()], &dims).unwrap());
        reorder(View::new(&from, &data).unwrap(), to.view_mut()).unwrap();
        prop_assert_eq!(
            to.values(),
            indices(&dims).map(|index| data[from.offset_of(index).unwrap()]).collect::<Vec<_>>()
        );
    }
}

#[test]
fn large_copies_are_cut_into_tasks() {
    for tags in [["abcd", "acdb"], ["acdb", "aBcd16b"], ["aBcd16b", "abcd"], ["abcd", "dcba"]] {
        let [from, to] = tags.map(|tag| desc(&[2, 300, 9, 31], tag));
        let ((from, values), mut to) = (Guarded::random(&from, 3), Guarded::poisoned(&to));
        reorder(from.view(), to.view_mut()).unwrap();
        assert_eq!(to.values(), values);
    }
}

#[test]
fn bf16_rounds_to_nearest_even_and_keeps_nan() {
    let table: [(u32, u16); 11] = [
        (0x3f80_8000, 0x3f80),
        (0x3f81_8000, 0x3f82),
        (0x3f80_8001, 0x3f81),
        (0x3f81_7fff, 0x3f81),
        (0xbf81_8000, 0xbf82),
        (0x7f7f_ffff, 0x7f80),
        (0xff80_0000, 0xff80),
        (0x7f80_0001, 0x7fc0),
        (0x7fff_ffff, 0x7fff),
        (0xffff_ffff, 0xffff),
        (0x0001_8000, 0x0002),
    ];
    // Rows, tails, transpositions, scattered elements and broadcasts each have their own code.
    for (columns, step, tag) in
        [(33, 1, "ab"), (33, 1, "ba"), (1, 1, "ab"), (33, 2, "ab"), (33, 0, "ab")]
    {
        let (dims, pitch) = ([11, columns], (columns * step).max(1));
        let from = MemoryDesc::strided(dims, DType::F32, [pitch, step], 0).unwrap();
        let to = desc(&dims, tag).with_dtype(DType::Bf16);
        let data: Vec<_> = (0..11 * pitch).map(|at| f32::from_bits(table[at / pitch].0)).collect();
        let mut bits = vec![0u16; 11 * columns];
        reorder(View::new(&from, &data).unwrap(), ViewMut::new(&to, &mut bits).unwrap()).unwrap();
        assert!(
            indices(&dims).all(|index| bits[to.offset_of(&index).unwrap()] == table[index[0]].1),
            "{from} to {tag}"
        );
    }
}

#[test]
fn a_mismatch_leaves_the_output_alone() {
    let (from, _) = Guarded::random(&desc(&[2, 3], "ab"), 4);
    let mut to = Guarded::poisoned(&desc(&[3, 2], "ab"));
    let error = reorder(from.view(), to.view_mut()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "reorder: dst: expected the dims of f32 [2, 3] ab, got f32 [3, 2] ab"
    );
    let plan = Reorder::new(&desc(&[3, 2], "ba"), &to.desc).unwrap();
    assert_eq!(
        plan.execute(from.view(), to.view_mut()).unwrap_err().kind(),
        ErrorKind::ShapeMismatch
    );
    assert!(to.is_untouched());
}

#[test]
fn blocks_that_need_endless_copies_are_refused() {
    for (dims, from, to) in [
        (&[2, 2][..], "ab", "AB1000000a2b2a"),
        (&[50; 6], "ABCDEF3a3b3c3d3e3f", "ABCDEF16a16b16c16d16e16f"),
    ] {
        let error = Reorder::new(&desc(dims, from), &desc(dims, to)).unwrap_err();
        assert_eq!((error.kind(), error.argument()), (ErrorKind::TooLarge, "blocks"));
    }
}
