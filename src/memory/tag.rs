//! The grammar of format tags.

use crate::error::{Result, error};

/// The most axes that a descriptor can have.
pub const MAX_RANK: usize = 12;

/// A run of indices along one axis that is stored innermost, such as the `16b` of `aBcd16b`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct InnerBlock {
    pub axis: u8,
    pub size: u32,
}

/// A parsed tag.
pub(super) struct Tag {
    /// The axes, outermost first.
    pub order: Vec<usize>,
    /// The inner blocks, outermost first.
    pub blocks: Vec<InnerBlock>,
}

/// The letters of axes 0, 1, 2 and so on in `tag`. An alias such as `nhwc` or `Goihw16g` is a tag
/// with other letters, and is known by its `n` or `o`.
fn alphabet(tag: &str) -> Option<String> {
    let has = |letter: char| tag.chars().any(|c| c.to_ascii_lowercase() == letter);
    let channels = match (has('n'), has('o'), has('g')) {
        (false, false, _) => return None,
        (true, ..) => "nc",
        (false, true, true) => "goi",
        (false, true, false) => "oi",
    };
    let spatial = ["dhw", "hw", "w"].into_iter().find(|axes| axes.starts_with(has));
    Some(format!("{channels}{}", spatial.unwrap_or("")))
}

/// The rank that `tag` is for, unless its `x` lets it have any.
pub(super) fn rank(tag: &str) -> Option<usize> {
    (!tag.contains('x')).then(|| tag.chars().take_while(char::is_ascii_alphabetic).count())
}

pub(super) fn parse(tag: &str, rank: usize) -> Result<Tag> {
    let invalid = |expected: &str| error!(InvalidTag, "tag", "{expected}", "{tag:?}");
    if tag == "any" {
        return Err(invalid("a layout (`any` is a request that only a primitive can resolve)"));
    }
    let (outer, mut inner) =
        tag.split_at(tag.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tag.len()));
    let letters = alphabet(tag)
        .unwrap_or_else(|| "abcdefghijkl"[..rank.max(2 * usize::from(outer.contains('x')))].into());
    let axis_of = |letter: char| letters.find(letter.to_ascii_lowercase());
    let each_axis_once = || invalid(&format!("a tag for {rank} axes that names each of them once"));

    if outer.len() > MAX_RANK + 1 {
        return Err(each_axis_once());
    }
    let mut order = Vec::new();
    let mut capitals = Vec::new();
    for letter in outer.chars() {
        if letter == 'x' {
            let named = |axis: &usize| outer.chars().any(|letter| axis_of(letter) == Some(*axis));
            order.extend((0..rank).filter(|axis| !named(axis)));
            continue;
        }
        let axis = axis_of(letter).ok_or_else(each_axis_once)?;
        // `abx` describes a vector too.
        if axis < rank || !outer.contains('x') {
            order.push(axis);
        }
        if letter.is_ascii_uppercase() {
            capitals.push(axis);
        }
    }
    if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
        return Err(each_axis_once());
    }

    let mut blocks = Vec::new();
    while !inner.is_empty() {
        let (digits, rest) =
            inner.split_at(inner.find(|c: char| !c.is_ascii_digit()).unwrap_or(inner.len()));
        let size = digits.parse::<u32>().ok().filter(|&size| size > 0);
        let axis = rest.chars().next().filter(char::is_ascii_lowercase).and_then(axis_of);
        let (Some(size), Some(axis)) = (size, axis.filter(|&axis| axis < rank)) else {
            return Err(invalid("inner blocks that are a positive size and an axis in lower case"));
        };
        blocks.push(InnerBlock { axis: axis as u8, size });
        inner = &rest[1..];
    }
    let blocked = |axis: usize| blocks.iter().any(|block| usize::from(block.axis) == axis);
    if !(0..MAX_RANK).all(|axis| blocked(axis) == capitals.contains(&axis)) {
        return Err(invalid("capitals for exactly the axes that have inner blocks"));
    }
    if blocks.len() > MAX_RANK {
        return Err(invalid("at most 12 inner blocks"));
    }
    Ok(Tag { order, blocks })
}

pub(super) fn print(order: &[u8], blocks: &[InnerBlock]) -> String {
    let letter = |axis: u8, capital: bool| char::from(if capital { b'A' } else { b'a' } + axis);
    let blocked = |axis: u8| blocks.iter().any(|block| block.axis == axis);
    let mut tag: String = order.iter().map(|&axis| letter(axis, blocked(axis))).collect();
    tag.extend(blocks.iter().map(|block| format!("{}{}", block.size, letter(block.axis, false))));
    tag
}
