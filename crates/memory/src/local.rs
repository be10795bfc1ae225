//! A BERT sentence model on this machine's processor.

use std::path::Path;

use candle_core::{Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config, DTYPE};
use tokenizers::{Encoding, PaddingParams, Result, Tokenizer, TruncationParams};

/// What all-MiniLM-L6-v2 is meant to be given.
const MAX_TOKENS: usize = 256;
/// Texts of about one length go together, since each is padded to the longest.
const BATCH: usize = 8;

pub(crate) struct Bert {
    model: BertModel,
    tokenizer: Tokenizer,
}

impl Bert {
    pub(crate) fn load(folder: &Path) -> Result<Self> {
        let read =
            |name: &str| std::fs::read(folder.join(name)).map_err(|why| format!("{name}: {why}"));
        let config: Config = serde_json::from_slice(&read("config.json")?)?;
        let mut tokenizer = Tokenizer::from_bytes(read("tokenizer.json")?)?;
        let max_length = MAX_TOKENS.min(config.max_position_embeddings);
        tokenizer.with_truncation(Some(TruncationParams { max_length, ..Default::default() }))?;
        tokenizer.with_padding(Some(PaddingParams::default()));
        let weights =
            VarBuilder::from_buffered_safetensors(read("model.safetensors")?, DTYPE, &Device::Cpu)?;
        Ok(Self { model: BertModel::load(weights, &config)?, tokenizer })
    }

    pub(crate) fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let mut order = Vec::from_iter(0..texts.len());
        order.sort_by_key(|at| texts[*at].len());
        let mut vectors = vec![Vec::new(); texts.len()];
        for batch in order.chunks(BATCH) {
            let pooled = self.pool(batch.iter().map(|at| texts[*at].as_str()).collect())?;
            for (at, vector) in batch.iter().zip(pooled) {
                vectors[*at] = vector;
            }
        }
        Ok(vectors)
    }

    /// The sum of each text's tokens, which has the direction of their mean.
    fn pool(&self, texts: Vec<&str>) -> Result<Vec<Vec<f32>>> {
        let encodings = self.tokenizer.encode_batch(texts, true)?;
        let tensor = |part: fn(&Encoding) -> &[u32]| {
            Tensor::new(
                Vec::from_iter(encodings.iter().map(|encoding| part(encoding).to_vec())),
                &Device::Cpu,
            )
        };
        let (ids, mask) = (tensor(Encoding::get_ids)?, tensor(Encoding::get_attention_mask)?);
        let tokens = self.model.forward(&ids, &ids.zeros_like()?, Some(&mask))?;
        Ok(tokens.broadcast_mul(&mask.to_dtype(DTYPE)?.unsqueeze(2)?)?.sum(1)?.to_vec2()?)
    }
}
