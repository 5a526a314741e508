use std::hash::{BuildHasher, RandomState};

use anydnn::ErrorKind;
use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
use proptest::prelude::*;

use crate::common::{cases, desc, indices};
use crate::strategies::tag;

fn offsets(desc: &MemoryDesc, dims: &[usize]) -> Vec<usize> {
    indices(dims).map(|index| desc.offset_of(index).unwrap()).collect()
}

fn small_dims() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop::sample::select(&[1, 1, 2, 3, 4, 8][..]), 1..=4)
}

fn layout() -> impl Strategy<Value = MemoryDesc> {
    small_dims().prop_flat_map(|dims| tag(dims.len()).prop_map(move |tag| desc(&dims, &tag)))
}

#[test]
fn aliases_are_tags() {
    let aliases = "x=a nc=ab cn=ba io=ba ncw=abc nwc=acb nhwc=acdb chwn=bcda ndhwc=acdeb nCw8c=aBc8b \
        nCdhw16c=aBcde16b oihw=abcd hwio=cdba iohw=bacd dhwio=cdeba goiw=abcd wigo=dcab hwigo=decab \
        dhwigo=defcab giohw=acbde Goihw16g=Abcde16a OIhw8i16o2i=ABcd8b16a2b gOIhw16i16o=aBCde16c16b \
        abx=a abx=abcde axb=ab axb=acdb aBx16b=aBc16b xba=cdba";
    for (alias, tag) in aliases.split(' ').map(|pair| pair.split_once('=').unwrap()) {
        let rank = tag.chars().take_while(char::is_ascii_alphabetic).count();
        assert_eq!(desc(&vec![3; rank], alias).tag(), tag, "{alias}");
    }
    assert_eq!(desc(&[2; 12], "lkjihgfedcba").strides()[11], 2048);
}

#[test]
fn inner_blocks_follow_onednn() {
    let weights = desc(&[20, 17, 3, 3], "ABcd8b16a2b");
    assert_eq!(weights.padded_dims(), [32, 32, 3, 3]);
    assert_eq!(weights.strides(), [2 * 9 * 256, 9 * 256, 3 * 256, 256]);
    assert_eq!(weights.size_bytes(), 32 * 32 * 9 * 4);
    for index in indices(&[32, 32, 3, 3]) {
        let [a, b, c, d] = index[..] else { unreachable!() };
        let within = b % 16 / 2 * 32 + a % 16 * 2 + b % 2;
        assert_eq!(
            weights.offset_of(&index).unwrap(),
            (((a / 16 * 2 + b / 16) * 3 + c) * 3 + d) * 256 + within
        );
    }
}

#[test]
fn sizes() {
    let gaps = MemoryDesc::strided([4, 5], DType::Bf16, [8, 1], 3).unwrap();
    assert_eq!((gaps.size_bytes(), gaps.required_len(), gaps.is_dense()), (64, 32, false));
    assert_eq!(desc(&[1, 3], "aB16b").size_bytes(), 64);
    assert_eq!(desc(&[0, 3], "aB16b").size_bytes(), 0);
    assert_eq!(desc(&[1, 28, 514, 514, 256], "abx").size_bytes(), 7_575_027_712);
    assert_eq!(MemoryDesc::row_major([], DType::F32).unwrap().size_bytes(), 4);
}

#[test]
fn equality_goes_by_the_mapping() {
    assert_eq!(desc(&[2, 1, 4, 4], "nchw"), desc(&[2, 1, 4, 4], "nhwc"));
    assert_eq!(desc(&[2, 32, 1, 1], "nchw"), desc(&[2, 32, 1, 1], "nChw16c"));
    assert_ne!(desc(&[1, 4, 4, 4], "nchw"), desc(&[1, 4, 4, 4], "nhwc"));
    assert_ne!(desc(&[1, 8, 1, 1], "nchw"), desc(&[1, 8, 1, 1], "nChw16c"));
    assert_ne!(desc(&[4], "a"), desc(&[4], "a").with_dtype(DType::Bf16));
    assert_ne!(desc(&[4], "a"), MemoryDesc::strided([4], DType::F32, [1], 1).unwrap());
}

#[test]
fn malformed_tags_are_named() {
    let tags = "any abc abcde abcc aBcd abcd16b aBcd16B aBcd0b aBcd16 aBcd16e aBcd99999999999b nhw nchw_ ncdhw axxb é aBcd16é";
    for tag in tags.split(' ').chain([""]) {
        let error = MemoryDesc::new([2, 3, 4, 5], DType::F32, tag).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidTag, "{tag}");
        assert!(error.to_string().contains(&format!("{tag:?}")), "{error}");
    }
}

#[test]
fn bad_descriptors_and_slices_are_refused() {
    let kind = |result: anydnn::Result<MemoryDesc>| result.unwrap_err().kind();
    assert_eq!(kind(MemoryDesc::row_major([1; 13], DType::F32)), ErrorKind::TooLarge);
    assert_eq!(kind(MemoryDesc::row_major([1 << 32, 1 << 32], DType::F32)), ErrorKind::TooLarge);
    assert_eq!(
        kind(MemoryDesc::strided([3], DType::F32, [usize::MAX / 2 + 1], 0)),
        ErrorKind::TooLarge
    );
    assert_eq!(kind(MemoryDesc::strided([3], DType::F32, [1, 1], 0)), ErrorKind::ShapeMismatch);
    let blocked = desc(&[2, 40], "aB16b");
    assert_eq!(kind(blocked.permute([0, 0])), ErrorKind::InvalidArgument);
    assert_eq!(kind(blocked.reshape([81])), ErrorKind::ShapeMismatch);
    assert_eq!(kind(blocked.reshape([80])), ErrorKind::LayoutMismatch);
    assert_eq!(kind(blocked.sub_view([0, 8], [2, 16])), ErrorKind::LayoutMismatch);
    assert_eq!(kind(blocked.sub_view([1, 0], [2, 16])), ErrorKind::InvalidArgument);
    assert_eq!(kind(blocked.with_groups(0)), ErrorKind::InvalidArgument);
    assert_eq!(View::new(&blocked, &[0f32; 95]).unwrap_err().kind(), ErrorKind::BufferTooSmall);
    assert_eq!(View::new(&blocked, &[0u16; 96]).unwrap_err().kind(), ErrorKind::TypeMismatch);
    for strides in [[0, 1], [1, 1], [2, 1]] {
        let overlapping = MemoryDesc::strided([2, 3], DType::F32, strides, 0).unwrap();
        assert!(View::new(&overlapping, &[0f32; 9]).is_ok());
        assert_eq!(
            ViewMut::new(&overlapping, &mut [0f32; 9]).unwrap_err().kind(),
            ErrorKind::LayoutMismatch
        );
    }
}

#[test]
fn groups_come_and_go() {
    for (flat, dims, groups, grouped) in [
        ("oihw", [6, 2, 3, 3], 3, "goihw"),
        ("hwio", [6, 2, 3, 3], 3, "hwigo"),
        ("Oihw16o", [24, 1, 3, 3], 24, "Goihw16g"),
        ("Oihw16o", [1, 1, 3, 3], 1, "gOihw16o"),
        ("OIhw8i8o", [32, 5, 3, 3], 2, "gOIhw8i8o"),
    ] {
        let with = desc(&dims, flat).with_groups(groups).unwrap();
        assert_eq!(with, desc(with.dims(), grouped), "{flat}");
        assert_eq!(with.without_groups().unwrap(), desc(&dims, flat));
    }
}

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn a_tag_is_printed_back_and_fills_its_memory(
        (dims, tag) in small_dims().prop_flat_map(|dims| (Just(dims.clone()), tag(dims.len()))),
    ) {
        let desc = desc(&dims, &tag);
        prop_assert_eq!(desc.tag(), tag);
        let mut all = offsets(&desc, desc.padded_dims());
        all.sort();
        prop_assert!(all.into_iter().eq(0..desc.size_bytes() / 4) && desc.is_dense());
    }

    #[test]
    fn equal_means_mapped_alike(
        (a, tag) in layout().prop_flat_map(|a| (Just(a.clone()), tag(a.rank()))),
    ) {
        let b = desc(a.dims(), &tag);
        let alike = a.padded_dims() == b.padded_dims()
            && offsets(&a, a.padded_dims()) == offsets(&b, a.padded_dims());
        prop_assert_eq!(a == b, alike);
        let state = RandomState::new();
        prop_assert!(!alike || state.hash_one(&a) == state.hash_one(&b));
    }

    #[test]
    fn views_keep_each_element(
        layout in layout(),
        turn in 0..4usize,
        cut in 0..4usize,
        unit in 0..5usize,
    ) {
        let (rank, dims) = (layout.rank(), layout.dims());
        let axes: Vec<_> = (0..rank).map(|axis| (axis + turn) % rank).collect();
        let permuted = layout.permute(&axes).unwrap();
        for index in indices(dims) {
            prop_assert_eq!(
                permuted.offset_of(axes.iter().map(|&axis| index[axis]).collect::<Vec<_>>()).unwrap(),
                layout.offset_of(&index).unwrap()
            );
        }

        let start: Vec<_> = dims.iter().map(|size| cut * 2 % size).collect();
        let size: Vec<_> = (0..rank).map(|axis| (dims[axis] - start[axis]).min(1 + unit)).collect();
        if let Ok(part) = layout.sub_view(&start, &size) {
            for index in indices(&size) {
                prop_assert_eq!(
                    part.offset_of(&index).unwrap(),
                    layout.offset_of(
                        (0..rank).map(|axis| start[axis] + index[axis]).collect::<Vec<_>>()
                    ).unwrap()
                );
            }
        }

        let mut with_unit = dims.to_vec();
        with_unit.insert(unit % (rank + 1), 1);
        prop_assert_eq!(&layout.reshape(&with_unit).unwrap().reshape(dims).unwrap(), &layout);
        let (mut merged, mut split) = (dims.to_vec(), dims.to_vec());
        merged[0] *= if rank > 1 { dims[1] } else { 1 };
        merged.drain(1..rank.min(2));
        split.splice(turn % rank..=turn % rank, [2, dims[turn % rank] / 2]);
        for reshaped in [with_unit, merged, split, dims.iter().rev().copied().collect()]
            .iter()
            .filter_map(|dims| layout.reshape(dims).ok())
        {
            prop_assert_eq!(offsets(&reshaped, reshaped.dims()), offsets(&layout, dims));
            prop_assert_eq!(reshaped.required_len(), layout.required_len());
        }
    }
}

#[test]
fn a_block_of_one_is_no_block() {
    assert_eq!(desc(&[4, 1], "aB1b").reshape([4]).unwrap().tag(), "a");
}
