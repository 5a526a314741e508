//! The attributes of a node.

use std::sync::Arc;

use super::ir::{ElementType, Graph};
use crate::Tensor;

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Floats(Vec<f32>),
    Text(String),
    Texts(Vec<String>),
    Tensor(Tensor, ElementType),
    Graph(Arc<Graph>),
}

impl Attribute {
    /// Whether the two are known to be equal. Tensors and graphs are not compared.
    pub fn is_same(&self, other: &Attribute) -> bool {
        use Attribute::*;
        match (self, other) {
            (Int(a), Int(b)) => a == b,
            (Ints(a), Ints(b)) => a == b,
            (Float(a), Float(b)) => a.to_bits() == b.to_bits(),
            (Floats(a), Floats(b)) => a == b,
            (Text(a), Text(b)) => a == b,
            (Texts(a), Texts(b)) => a == b,
            _ => false,
        }
    }
}

/// A Rust type that an attribute can be read as.
pub(crate) trait AttributeValue: Sized {
    /// What errors call it.
    const EXPECTED: &'static str;

    fn read(attribute: &Attribute) -> Option<Self>;
}

macro_rules! attribute_values {
    ($($type:ty, $expected:literal, $variant:ident, |$read:ident| $reader:expr, |$written:ident| $writer:expr;)*) => {$(
        impl AttributeValue for $type {
            const EXPECTED: &'static str = $expected;

            fn read(attribute: &Attribute) -> Option<Self> {
                if let Attribute::$variant($read) = attribute { $reader } else { None }
            }
        }

        impl From<$type> for Attribute {
            fn from($written: $type) -> Attribute {
                Attribute::$variant($writer)
            }
        }
    )*};
}

/// No size in an attribute is larger, so that sums and products of two cannot overflow.
const MAX_SIZE: i64 = i32::MAX as i64;

fn size(number: i64) -> Option<usize> {
    (0..=MAX_SIZE).contains(&number).then_some(number as usize)
}

attribute_values! {
    i64, "an integer", Int, |number| Some(*number), |number| number;
    usize, "an integer from 0 and below 2^31", Int, |number| size(*number), |number| number as i64;
    bool, "0 or 1", Int, |number| (0..=1).contains(number).then_some(*number == 1), |flag| flag.into();
    ElementType, "the number of a type", Int, |number| (*number).try_into().ok().map(ElementType), |element| element.0.into();
    f32, "a float", Float, |number| Some(*number), |number| number;
    String, "a string", Text, |text| Some(text.clone()), |text| text;
    Vec<i64>, "integers", Ints, |list| Some(list.clone()), |list| list;
    Vec<usize>, "integers from 0 and below 2^31", Ints, |list| list.iter().copied().map(size).collect(), |list| list.iter().map(|&number| number as i64).collect();
    Vec<f32>, "floats", Floats, |list| Some(list.clone()), |list| list;
    Vec<String>, "strings", Texts, |list| Some(list.clone()), |list| list;
    Arc<Graph>, "a graph", Graph, |graph| Some(graph.clone()), |graph| graph;
}

impl AttributeValue for Tensor {
    const EXPECTED: &'static str = "a tensor";

    fn read(attribute: &Attribute) -> Option<Tensor> {
        if let Attribute::Tensor(tensor, _) = attribute { Some(tensor.clone()) } else { None }
    }
}

impl From<Tensor> for Attribute {
    fn from(tensor: Tensor) -> Attribute {
        let element = ElementType::of(tensor.dtype());
        Attribute::Tensor(tensor, element)
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Attribute {
        Attribute::Text(text.into())
    }
}
