//! Operators that move elements by a fixed rule.

use super::setup::{Kernel, Setup, kernel};
use super::values::{cast, integer, integers, keeping_type, sizes};
use super::windows::{Placed, Windows};
use crate::Tensor;
use crate::error::{Result, ensure, error};

/// How channels hold square blocks of pixels.
#[derive(Clone, Copy)]
enum BlockOrder {
    /// The channel within the block varies fastest.
    DepthColumnRow,
    /// The place in the block varies fastest, as in PyTorch's `pixel_shuffle`.
    ColumnRowDepth,
}

fn read_blocks(setup: &Setup<'_>) -> Result<(usize, BlockOrder)> {
    let size: usize = setup.required("blocksize")?;
    ensure!(size > 0, InvalidFile, "blocksize", "one from 1", "0");
    let orders = [("DCR", BlockOrder::DepthColumnRow), ("CRD", BlockOrder::ColumnRowDepth)];
    Ok((size, setup.choice("mode", &orders)?))
}

fn image_dims(x: &Tensor) -> Result<[usize; 4]> {
    let dims = x.dims();
    dims.try_into().map_err(|_| error!(ShapeMismatch, "input", "dims [N, C, H, W]", "{dims:?}"))
}

pub(super) fn depth_to_space(setup: &Setup<'_>) -> Result<Kernel> {
    let (size, order) = read_blocks(setup)?;
    kernel(move |inputs| {
        let x = &inputs[0];
        if let BlockOrder::ColumnRowDepth = order {
            return x.pixel_shuffle(size);
        }
        let [batch, depth, height, width] = image_dims(x)?;
        let channels = depth / size / size;
        x.reshape([batch, size, size, channels, height, width])?
            .permute([0, 3, 4, 1, 5, 2])?
            .reshape([batch, channels, height * size, width * size])
    })
}

pub(super) fn space_to_depth(setup: &Setup<'_>) -> Result<Kernel> {
    let (size, order) = read_blocks(setup)?;
    kernel(move |inputs| {
        let x = &inputs[0];
        if let BlockOrder::ColumnRowDepth = order {
            return x.pixel_unshuffle(size);
        }
        let [batch, channels, height, width] = image_dims(x)?;
        let [rows, columns] = [height / size, width / size];
        x.reshape([batch, channels, rows, size, columns, size])?
            .permute([0, 3, 5, 1, 2, 4])?
            .reshape([batch, channels * size * size, rows, columns])
    })
}

/// The number of a diagonal, moved to where no matrix reaches if it is too large for this machine.
fn diagonal(number: i64) -> isize {
    number.clamp(isize::MIN as i64, isize::MAX as i64) as isize
}

pub(super) fn trilu(setup: &Setup<'_>) -> Result<Kernel> {
    let is_upper = setup.or("upper", true)?;
    kernel(move |inputs| {
        let diagonal = diagonal(inputs.get(1).map_or(Ok(0), integer)?);
        keeping_type(&inputs[0], |x| if is_upper { x.triu(diagonal) } else { x.tril(diagonal) })
    })
}

pub(super) fn eye_like(setup: &Setup<'_>) -> Result<Kernel> {
    let dtype = setup.dtype("dtype")?;
    let diagonal = diagonal(setup.or("k", 0)?);
    kernel(move |inputs| {
        let dims = inputs[0].dims();
        ensure!(dims.len() == 2, ShapeMismatch, "input", "a matrix", "{dims:?}");
        let eye = Tensor::ones(dims)?.triu(diagonal)?.tril(diagonal)?;
        cast(&eye, dtype.unwrap_or(inputs[0].dtype()))
    })
}

pub(super) fn reverse_sequence(setup: &Setup<'_>) -> Result<Kernel> {
    let batch_axis: usize = setup.or("batch_axis", 1)?;
    let time_axis: usize = setup.or("time_axis", 0)?;
    ensure!(
        batch_axis + time_axis == 1,
        InvalidFile,
        "batch_axis and time_axis",
        "0 and 1, in either order",
        "{batch_axis} and {time_axis}"
    );
    kernel(move |inputs| {
        let x = inputs[0].transpose(0, batch_axis)?;
        let [batch, steps] = [x.size(0)?, x.size(1)?];
        let lens = sizes(&integers(&inputs[1])?)?;
        let fits = lens.len() == batch && lens.iter().all(|&len| len <= steps);
        ensure!(fits, InvalidArgument, "sequence_lens", "{batch} up to {steps}", "{lens:?}");
        let rows = Tensor::of_integers(&[batch, steps], |rows| {
            for (at, row) in rows.iter_mut().enumerate() {
                let step = at % steps;
                let len = lens[at / steps];
                *row = (if step < len { at - step + (len - 1 - step) } else { at }) as i64;
            }
        })?;
        let flat = x.reshape([&[batch * steps], &x.dims()[2..]].concat())?;
        flat.index_select(0, &rows)?.transpose(0, batch_axis)
    })
}

/// The number of windows along each axis of an `image`.
fn window_counts(placed: &Placed, image: &[usize]) -> Vec<usize> {
    let count = |(axis, &len): (usize, &usize)| {
        let padded = len.saturating_add(placed.before[axis] + placed.after[axis]);
        let extent = (placed.kernel[axis] - 1).saturating_mul(placed.dilations[axis]);
        padded.saturating_sub(extent).div_ceil(placed.strides[axis])
    };
    image.iter().enumerate().map(count).collect()
}

/// The row-major index of the pixel under one `tap` of one `window`, unless that is padding.
fn pixel_under(
    placed: &Placed,
    image: &[usize],
    counts: &[usize],
    mut tap: usize,
    mut window: usize,
) -> Option<usize> {
    let mut pixel = 0;
    let mut stride = 1;
    for axis in (0..image.len()).rev() {
        let padded = window % counts[axis] * placed.strides[axis]
            + tap % placed.kernel[axis] * placed.dilations[axis];
        pixel += stride * padded.checked_sub(placed.before[axis]).filter(|&at| at < image[axis])?;
        stride *= image[axis];
        window /= counts[axis];
        tap /= placed.kernel[axis];
    }
    Some(pixel)
}

pub(super) fn col2im(setup: &Setup<'_>) -> Result<Kernel> {
    let windows = Windows::read(setup)?;
    kernel(move |inputs| {
        let image = sizes(&integers(&inputs[1])?)?;
        let block = sizes(&integers(&inputs[2])?)?;
        let agree = block.len() == image.len();
        ensure!(agree, ShapeMismatch, "block_shape", "the rank of {image:?}", "{block:?}");
        let placed = windows.explicit(&block)?;
        let counts = window_counts(&placed, &image);
        let [taps, columns] =
            [&block, &counts].map(|sizes| sizes.iter().copied().fold(1, usize::saturating_mul));
        let dims = inputs[0].dims();
        let fits = dims.len() == 3 && dims[1].is_multiple_of(taps) && dims[2] == columns;
        ensure!(fits, ShapeMismatch, "input", "dims [N, C × {taps}, {columns}]", "{dims:?}");
        let planes = [dims[0], dims[1] / taps];
        let zeros = Tensor::repeated_zero(&[&planes, &image[..]].concat(), inputs[0].dtype())?;
        if dims.contains(&0) {
            return Ok(zeros);
        }
        // What falls on the padding is added to one more pixel, which is then cut.
        let pixels: usize = image.iter().product();
        let targets = Tensor::of_integers(&[taps * columns], |targets| {
            for (at, target) in targets.iter_mut().enumerate() {
                let pixel = pixel_under(&placed, &image, &counts, at / columns, at % columns);
                *target = pixel.unwrap_or(pixels) as i64;
            }
        })?;
        keeping_type(&inputs[0], |x| {
            Tensor::repeated_zero(&[planes[0], planes[1], pixels + 1], x.dtype())?
                .index_add(2, &targets, &x.reshape([planes[0], planes[1], taps * columns])?)?
                .slice(2, ..pixels)?
                .reshape(zeros.dims())
        })
    })
}
