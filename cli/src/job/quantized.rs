//! The scales and zero points of a job's source, weights and destination.

use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::Quantization;
use anyhow::{Context, Result};

use super::{Input, Slot};
use crate::case::Case;
use crate::lacking::need;
use crate::quantization::{self, Attribute};

/// Where some of them come from.
#[derive(Clone)]
enum Source {
    Common(f32),
    /// One of the job's inputs, which has these dims.
    Input(usize, Vec<usize>),
}

/// Those of one tensor.
#[derive(Clone)]
pub(super) struct Scaling {
    dims: Vec<usize>,
    scales: Source,
    zero_points: Source,
}

/// What the flags give for the three tensors.
pub(super) struct Attributes {
    pub scales: [Option<Attribute>; 3],
    pub zero_points: [Option<Attribute>; 3],
    dims: [Vec<usize>; 3],
}

impl Attributes {
    pub fn of(case: &Case, dims: [&[usize]; 3]) -> Result<Attributes> {
        Ok(Attributes {
            scales: quantization::parse(&case.scales, case.driver, dims, DType::F32)
                .context("--attr-scales")?,
            zero_points: quantization::parse(&case.zero_points, case.driver, dims, DType::I32)
                .context("--attr-zero-points")?,
            dims: dims.map(<[usize]>::to_vec),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.scales.iter().chain(&self.zero_points).all(Option::is_none)
    }

    /// The scale that a flag gives a tensor, or else 1.
    pub fn common_scale(&self, tensor: usize) -> f32 {
        if let Some(Attribute::Common(scale)) = self.scales[tensor] { scale } else { 1.0 }
    }

    /// Those of a tensor of `dtype`. What the flags do not give is added to `inputs`, with made-up scales near `typical`.
    pub fn scaling(
        &self,
        tensor: usize,
        dtype: DType,
        typical: f32,
        inputs: &mut Vec<Slot>,
    ) -> Result<Scaling> {
        let mut source = |attribute: &Option<Attribute>,
                          kind: &str,
                          default: f32,
                          (low, high)|
         -> Result<Source> {
            Ok(match attribute {
                None => Source::Common(default),
                Some(Attribute::Common(value)) => Source::Common(*value),
                Some(Attribute::Blocks { dims, dtype }) => {
                    let name = format!("{}_{kind}", ["src", "weights", "dst"][tensor]);
                    inputs.push(
                        Slot::new(&name, &MemoryDesc::row_major(dims, *dtype)?).within(low, high),
                    );
                    Source::Input(inputs.len() - 1, dims.clone())
                }
            })
        };
        let lowest = if dtype == DType::U8 { 0.0 } else { -3.0 };
        let zero_points = source(&self.zero_points[tensor], "zero_points", 0.0, (lowest, 3.0))?;
        if let Source::Common(point) = zero_points {
            need!(point.fract() == 0.0, "the zero point {point} is not an integer");
        }
        let scales = source(&self.scales[tensor], "scales", 1.0, (typical / 2.0, typical * 2.0))?;
        Ok(Scaling { dims: self.dims[tensor].clone(), scales, zero_points })
    }
}

impl Scaling {
    /// In the library's terms.
    pub fn quantization(&self, inputs: &[Input]) -> anydnn::Result<Quantization> {
        let values = |source: &Source| match source {
            Source::Common(value) => Ok((Vec::new(), vec![*value])),
            Source::Input(index, dims) => {
                inputs[*index].view().to_values().map(|values| (dims.clone(), values))
            }
        };
        let ((scale_dims, scales), (dims, points)) =
            (values(&self.scales)?, values(&self.zero_points)?);
        let points = Vec::from_iter(points.into_iter().map(|point| point as i32));
        let common = Quantization::new(
            scales.first().copied().unwrap_or(1.0),
            points.first().copied().unwrap_or(0),
        );
        let scaled =
            if scale_dims.is_empty() { common } else { common.with_scales(scale_dims, scales) };
        Ok(if dims.is_empty() { scaled } else { scaled.with_zero_points(dims, points) })
    }

    /// The scale and the zero point of element number `at`.
    fn at(&self, inputs: &[Vec<f32>], at: usize) -> (f64, f64) {
        let value = |source: &Source| match source {
            Source::Common(value) => *value,
            Source::Input(index, counts) => {
                let (mut rest, mut place, mut stride) = (at, 0, 1);
                for (size, count) in self.dims.iter().zip(counts).rev() {
                    place += rest % size * count / size * stride;
                    (rest, stride) = (rest / size, stride * count);
                }
                inputs[*index][place]
            }
        };
        (value(&self.scales).into(), value(&self.zero_points).into())
    }

    /// Turns input number `index` into what it stands for.
    pub fn dequantize(&self, inputs: &mut [Vec<f32>], index: usize) {
        let real = inputs[index].iter().enumerate().map(|(at, &value)| {
            let (scale, zero_point) = self.at(inputs, at);
            (scale * (f64::from(value) - zero_point)) as f32
        });
        inputs[index] = real.collect();
    }

    /// The reverse, without rounding.
    pub fn quantize(&self, inputs: &[Vec<f32>], values: &mut [f64]) {
        for (at, value) in values.iter_mut().enumerate() {
            let (scale, zero_point) = self.at(inputs, at);
            *value = *value / scale + zero_point;
        }
    }
}
