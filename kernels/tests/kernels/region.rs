//! Pieces of a large allocation.

use anydnn_kernels::{DataType, Region};

#[cfg(target_os = "linux")]
#[test]
fn discarding_spares_the_bytes_around() {
    const MIB: usize = 1 << 20;
    let mut region = Region::allocate(3 * MIB).unwrap();
    region.as_bytes_mut().fill(1);
    region.discard(MIB + 1, 2 * MIB - 1);
    let bytes = region.as_bytes_mut();
    assert!(bytes[..=MIB].iter().chain(&bytes[2 * MIB - 1..]).all(|&byte| byte == 1));
    assert_eq!(bytes[MIB + MIB / 2], 0);
}

#[test]
fn only_neighbours_join() {
    let (mut rest, mut other) = (Region::allocate(250).unwrap(), Region::allocate(256).unwrap());
    let (mut first, mut second) = (rest.split_front(1), rest.split_front(65));
    other.split_front(64);
    first.absorb(&mut rest);
    first.absorb(&mut other);
    assert_eq!([&first, &second, &rest, &other].map(Region::bytes), [64, 128, 64, 192]);
    first.absorb(&mut second);
    first.absorb(&mut rest);
    assert!(first.is_whole() && rest.bytes() == 0 && first.slice(DataType::F32).get(63) == 0.0);
}
