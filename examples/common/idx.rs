//! Reads Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence).

use std::io::Read;
use std::path::Path;

use anydnn::Tensor;
use anyhow::{Context, Result, ensure};

/// Where Debian's package puts it.
pub const DEFAULT_FOLDER: &str = "/usr/share/datasets/fashion-mnist";

pub const SIDE: usize = 28;

const HOW_TO_GET: &str = "\
Install Debian's dataset-fashion-mnist, or download the four .gz files from
https://github.com/zalandoresearch/fashion-mnist, and give their folder as an argument.";

pub struct Dataset {
    pixels: Vec<u8>,
    pub labels: Vec<usize>,
}

impl Dataset {
    /// `part` is `train` or `t10k`.
    pub fn read(folder: &Path, part: &str) -> Result<Dataset> {
        let pixels = read_idx(&folder.join(format!("{part}-images-idx3-ubyte")), &[SIDE, SIDE])?;
        let labels: Vec<usize> = read_idx(&folder.join(format!("{part}-labels-idx1-ubyte")), &[])?
            .into_iter()
            .map(usize::from)
            .collect();
        ensure!(
            !labels.is_empty() && pixels.len() == labels.len() * SIDE * SIDE,
            "{folder:?} does not have a label for each {part} image"
        );
        Ok(Dataset { pixels, labels })
    }

    /// The images at `indices`, with values from 0 to 1.
    pub fn images(&self, indices: &[usize]) -> anydnn::Result<Tensor> {
        let pixels =
            indices.iter().flat_map(|&index| &self.pixels[index * SIDE * SIDE..][..SIDE * SIDE]);
        Tensor::from_values(
            [indices.len(), 1, SIDE, SIDE],
            &pixels.map(|&pixel| f32::from(pixel) / 255.0).collect::<Vec<_>>(),
        )
    }
}

/// The bytes of a file of items of `dims`, which may be gzipped.
fn read_idx(path: &Path, dims: &[usize]) -> Result<Vec<u8>> {
    let stored = std::fs::read(path).or_else(|_| std::fs::read(path.with_extension("gz")));
    let mut bytes = stored
        .with_context(|| format!("cannot read {path:?}, with or without .gz\n{HOW_TO_GET}"))?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let packed = std::mem::take(&mut bytes);
        flate2::read::GzDecoder::new(&packed[..])
            .read_to_end(&mut bytes)
            .with_context(|| format!("{path:?} is damaged"))?;
    }
    let header: Vec<usize> = bytes
        .as_chunks()
        .0
        .iter()
        .take(2 + dims.len())
        .map(|&word| u32::from_be_bytes(word) as usize)
        .collect();
    let fits =
        header.len() == 2 + dims.len() && header[0] == 0x801 + dims.len() && header[2..] == *dims;
    let data = bytes.split_off(4 * header.len());
    ensure!(
        fits && data.len() == header[1] * dims.iter().product::<usize>(),
        "{path:?} is not a whole IDX file of {dims:?} bytes"
    );
    Ok(data)
}
