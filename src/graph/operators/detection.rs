//! Operators on the boxes of object detectors.

use super::sampling::{Taps, pixel_rows};
use super::setup::{Kernel, Setup, kernel};
use super::values::{Inputs, integer, integers, sizes};
use crate::Tensor;
use crate::error::{Error, Result, ensure, try_collect};

#[derive(Clone, Copy)]
enum Pooling {
    Average,
    /// As ONNX has it, the largest of the weighted pixels, and not of the interpolated samples.
    Max,
}

struct RoiAlign {
    pooling: Pooling,
    /// The height and the width of the result.
    bins: [usize; 2],
    /// The samples along each axis of a bin. Without it, there is about one for each pixel.
    samples: Option<usize>,
    scale: f32,
    is_half_pixel: bool,
}

impl RoiAlign {
    /// Along an axis of `len` pixels, the two taps of each sample of each bin: `[bins, 2 × samples]`.
    fn taps(&self, bounds: [f32; 2], bins: usize, len: usize) -> Result<Taps> {
        let offset = if self.is_half_pixel { 0.5 } else { 0.0 };
        let [start, end] = bounds.map(|bound| bound * self.scale - offset);
        let extent = if self.is_half_pixel { end - start } else { (end - start).max(1.0) };
        let bin_size = extent / bins as f32;
        let samples = self.samples.unwrap_or(bin_size.ceil() as usize);
        // A bin without samples gets one of no weight.
        let dims = [bins, samples.max(1).saturating_mul(2)];
        let tap = |at: usize| {
            let [bin, sample] = [at / dims[1], at % dims[1] / 2].map(|index| index as f32);
            let position = start + bin * bin_size + (sample + 0.5) * bin_size / samples as f32;
            if !(-1.0..=len as f32).contains(&position) {
                return (0, 0.0);
            }
            let position = position.clamp(0.0, (len - 1) as f32);
            let weight =
                if at.is_multiple_of(2) { 1.0 - position.fract() } else { position.fract() };
            ((position as usize + at % 2).min(len - 1) as i64, weight)
        };
        let taps = (0..bins.saturating_mul(dims[1])).map(tap);
        Ok(Taps {
            indices: Tensor::from_vec(dims, try_collect("taps", taps.clone().map(|tap| tap.0))?)?,
            weights: Tensor::from_vec(dims, try_collect("taps", taps.map(|tap| tap.1))?)?,
        })
    }

    /// One region of an image of `height` × `width` pixels, which are its `rows`, as `[height, width, channels]`.
    fn pool(&self, rows: &Tensor, [height, width]: [usize; 2], roi: [f32; 4]) -> Result<Tensor> {
        let [left, top, right, bottom] = roi;
        let down = self.taps([top, bottom], self.bins[0], height)?;
        let across = self.taps([left, right], self.bins[1], width)?;
        let raised = |taps: &Tensor| taps.unsqueeze(2)?.unsqueeze(3);
        let down = Taps { indices: raised(&down.indices)?, weights: raised(&down.weights)? };
        let terms = down.and(&across, width)?.of(rows)?;
        match self.pooling {
            // Each sample is the sum of four terms.
            Pooling::Average => terms.mean_over([1, 3], false)?.affine(4.0, 0.0),
            Pooling::Max => terms.max_over([1, 3], false),
        }
    }

    fn run(&self, inputs: &Inputs<'_>) -> Result<Tensor> {
        let dims = inputs[0].dims();
        let fits = dims.len() == 4 && !dims[2..].contains(&0);
        ensure!(fits, ShapeMismatch, "input", "dims [N, C, H, W] with some pixels", "{dims:?}");
        let images = sizes(&integers(&inputs[2])?)?;
        let fits = images.iter().all(|&image| image < dims[0]);
        ensure!(fits, InvalidArgument, "batch_indices", "images of {dims:?}", "{images:?}");
        let rois = &inputs[1];
        let count = images.len();
        ensure!(rois.dims() == [count, 4], ShapeMismatch, "rois", "dims [{count}, 4]", "{rois:?}");
        if count == 0 {
            let empty = [0, dims[1], self.bins[0], self.bins[1]];
            return Tensor::repeated_zero(&empty, inputs[0].dtype());
        }
        let rows = pixel_rows(&inputs[0])?;
        let pixels = dims[2] * dims[3];
        let mut pooled = Vec::new();
        for (&roi, image) in rois.to_values()?.as_chunks().0.iter().zip(images) {
            let rows = rows.slice(0, image * pixels..(image + 1) * pixels)?;
            pooled.push(self.pool(&rows, [dims[2], dims[3]], roi)?);
        }
        Tensor::stack(&pooled, 0)?.permute([0, 3, 1, 2])?.to_dtype(inputs[0].dtype())
    }
}

pub(super) fn roi_align(setup: &Setup<'_>) -> Result<Kernel> {
    let transformations = [("half_pixel", true), ("output_half_pixel", false)];
    let align = RoiAlign {
        pooling: setup.choice("mode", &[("avg", Pooling::Average), ("max", Pooling::Max)])?,
        bins: [setup.or("output_height", 1)?, setup.or("output_width", 1)?],
        samples: setup.optional::<usize>("sampling_ratio")?.filter(|&samples| samples > 0),
        scale: setup.or("spatial_scale", 1.0)?,
        is_half_pixel: setup.opset >= 16
            && setup.choice("coordinate_transformation_mode", &transformations)?,
    };
    kernel(move |inputs| align.run(inputs))
}

/// A box, by its bounds along two axes.
struct Bounds {
    low: [f32; 2],
    high: [f32; 2],
}

impl Bounds {
    /// From a centre and sizes, or else from two opposite corners.
    fn new([a, b, c, d]: [f32; 4], is_centered: bool) -> Bounds {
        match is_centered {
            true => Bounds { low: [a - c / 2.0, b - d / 2.0], high: [a + c / 2.0, b + d / 2.0] },
            false => Bounds { low: [a.min(c), b.min(d)], high: [a.max(c), b.max(d)] },
        }
    }

    fn area(&self) -> f32 {
        (self.high[0] - self.low[0]).max(0.0) * (self.high[1] - self.low[1]).max(0.0)
    }

    /// It is NaN if both are empty.
    fn intersection_over_union(&self, other: &Bounds) -> f32 {
        let low = [0, 1].map(|axis| self.low[axis].max(other.low[axis]));
        let high = [0, 1].map(|axis| self.high[axis].min(other.high[axis]));
        let shared = Bounds { low, high }.area();
        shared / (self.area() + other.area() - shared)
    }
}

struct Suppression {
    /// The most boxes that are kept for a class.
    limit: usize,
    max_overlap: f32,
    min_score: Option<f32>,
}

impl Suppression {
    /// The indices of the boxes that are kept, from the best.
    fn select(&self, boxes: &[Bounds], scores: &[f32]) -> Result<Vec<usize>> {
        let mut order = try_collect("boxes", 0..scores.len())?;
        order.retain(|&index| self.min_score.is_none_or(|min_score| scores[index] > min_score));
        order.sort_unstable_by(|&a, &b| scores[b].total_cmp(&scores[a]).then(a.cmp(&b)));
        // Those that are kept move to the front.
        let mut kept = 0;
        for place in 0..order.len() {
            if kept == self.limit {
                break;
            }
            let candidate = &boxes[order[place]];
            let overlaps =
                |&index: &usize| boxes[index].intersection_over_union(candidate) > self.max_overlap;
            if !order[..kept].iter().any(overlaps) {
                order[kept] = order[place];
                kept += 1;
            }
        }
        order.truncate(kept);
        Ok(order)
    }
}

pub(super) fn non_max_suppression(setup: &Setup<'_>) -> Result<Kernel> {
    let is_centered = setup.or("center_point_box", false)?;
    kernel(move |inputs| {
        let [box_dims, dims] = [inputs[0].dims(), inputs[1].dims()];
        ensure!(
            dims.len() == 3 && box_dims == [dims[0], dims[2], 4],
            ShapeMismatch,
            "boxes and scores",
            "dims [N, boxes, 4] and [N, classes, boxes]",
            "{box_dims:?} and {dims:?}"
        );
        let [classes, count] = [dims[1], dims[2]];
        let limit = inputs.get(2).map_or(Ok(0), integer)?;
        let suppression = Suppression {
            limit: usize::try_from(limit.max(0)).unwrap_or(usize::MAX),
            max_overlap: inputs.get(3).map_or(Ok(0.0), Tensor::item)?,
            min_score: inputs.get(4).map(Tensor::item).transpose()?,
        };
        let numbers = inputs[0].to_values()?;
        let boxes = numbers.as_chunks().0.iter().map(|&numbers| Bounds::new(numbers, is_centered));
        let boxes = try_collect("boxes", boxes)?;
        let mut selected = Vec::new();
        for (row, scores) in inputs[1].to_values()?.chunks(count.max(1)).enumerate() {
            let image = row / classes;
            let kept = suppression.select(&boxes[image * count..], scores)?;
            let bytes = size_of_val(&selected[..]);
            selected
                .try_reserve(3 * kept.len())
                .map_err(|_| Error::out_of_memory("boxes", bytes))?;
            let triples = kept.into_iter().flat_map(|index| [image, row % classes, index]);
            selected.extend(triples.map(|index| index as i64));
        }
        Tensor::from_vec([selected.len() / 3, 3], selected)
    })
}
