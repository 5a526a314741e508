//! Layers, reorders and pooling of bytes, against references that are exact.

mod cases;
mod layers;
mod passes;

use anydnn::memory::DType;
use anydnn::primitive::Quantization;

use crate::common::{indices, values};

/// Seeded values of a byte. `extreme` ones are all at the two ends of its range.
fn bytes(len: usize, dtype: DType, extreme: bool, seed: u64) -> Vec<f32> {
    let lowest = if dtype == DType::U8 { 0.0 } else { -128.0 };
    let byte = |value: f32| match extreme {
        true => 255.0 * f32::from(u8::from(value > -0.5)),
        false => (value * 4096.0).floor().rem_euclid(251.0) + (value * 2.4 + 2.5).floor(),
    };
    values(len, seed).into_iter().map(|value| lowest + byte(value)).collect()
}

/// Scales and zero points, each with the number of its blocks along the first axes.
#[derive(Clone, Debug)]
struct Scaling {
    scales: (Vec<usize>, Vec<f32>),
    zero_points: (Vec<usize>, Vec<i32>),
}

impl Scaling {
    fn none() -> Scaling {
        Scaling { scales: (vec![], vec![1.0]), zero_points: (vec![], vec![0]) }
    }

    /// With scales near `typical`, a power of two, whose products with bytes are exact in f32.
    fn scales(self, counts: Vec<usize>, typical: f32, seed: u64) -> Scaling {
        let scales = values(counts.iter().product(), seed);
        let scales = scales.iter().map(|value| typical * (1.0 + (4.0 * value).round() / 8.0));
        Scaling { scales: (counts, scales.collect()), ..self }
    }

    fn zero_points(self, counts: Vec<usize>, dtype: DType, extreme: bool, seed: u64) -> Scaling {
        let points = bytes(counts.iter().product(), dtype, extreme, seed);
        Scaling {
            zero_points: (counts, points.iter().map(|&point| point as i32).collect()),
            ..self
        }
    }

    fn quantization(&self) -> Quantization {
        Quantization::default()
            .with_scales(&self.scales.0, &self.scales.1[..])
            .with_zero_points(&self.zero_points.0, &self.zero_points.1[..])
    }

    /// The scale and the zero point of each element of a tensor.
    fn of_elements(&self, dims: &[usize]) -> Vec<(f32, f32)> {
        let block = |counts: &[usize], index: &[usize]| {
            (0..counts.len()).fold(0, |block, axis| {
                block * counts[axis] + index[axis] * counts[axis] / dims[axis]
            })
        };
        let of_element = |index: Vec<usize>| {
            let zero_point = self.zero_points.1[block(&self.zero_points.0, &index)];
            (self.scales.1[block(&self.scales.0, &index)], zero_point as f32)
        };
        indices(dims).map(of_element).collect()
    }

    fn dequantize(&self, dims: &[usize], integers: &[f32]) -> Vec<f32> {
        let pairs = integers.iter().zip(self.of_elements(dims));
        pairs.map(|(integer, (scale, zero_point))| scale * (integer - zero_point)).collect()
    }

    /// Without rounding.
    fn quantize(&self, dims: &[usize], values: &mut [f64]) {
        for (value, (scale, zero_point)) in values.iter_mut().zip(self.of_elements(dims)) {
            *value = *value / f64::from(scale) + f64::from(zero_point);
        }
    }
}

/// Blocks that give each index along `axis` a value.
fn along(dims: &[usize], axis: usize) -> Vec<usize> {
    (0..=axis).map(|own| if own == axis { dims[axis].max(1) } else { 1 }).collect()
}
