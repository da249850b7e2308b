# Convert with: pth2trt run decoder.yaml
model:  # paths are relative to this file
  factory: transformers:WhisperForConditionalGeneration.from_pretrained
  args: [openai/whisper-tiny]
  kwargs: {dtype: float32}
  call: {use_cache: true}
  types:
    encoder_outputs: transformers.modeling_outputs:BaseModelOutput
    cache: transformers.cache_utils:EncoderDecoderCache
    cache.self_attention_cache: transformers.cache_utils:DynamicCache

inputs:  # a name in a shape is a dynamic size; `range: [low, high]` bounds the probes
  decoder_input_ids: {shape: [batch, new], dtype: int64, range: [0, 51864]}
  encoder_outputs.last_hidden_state: {shape: [batch, 1500, 384], range: [-18.0, 20.0]}
  cache.self_attention_cache.layers.0.keys: {shape: [batch, 6, past, 64]}
  cache.self_attention_cache.layers.0.values: {shape: [batch, 6, past, 64]}
  cache.self_attention_cache.layers.1.keys: {shape: [batch, 6, past, 64]}
  cache.self_attention_cache.layers.1.values: {shape: [batch, 6, past, 64]}
  cache.self_attention_cache.layers.2.keys: {shape: [batch, 6, past, 64]}
  cache.self_attention_cache.layers.2.values: {shape: [batch, 6, past, 64]}
  cache.self_attention_cache.layers.3.keys: {shape: [batch, 6, past, 64]}
  cache.self_attention_cache.layers.3.values: {shape: [batch, 6, past, 64]}

dims:  # the engine is checked from min to max, and tuned for opt; `step: 32` allows every 32nd size
  batch: {min: 1, opt: 2, max: 8}
  new: {min: 1, opt: 1, max: 448}
  past: {min: 0, opt: 128, max: 447}
constraints: ["past + new <= 448"]
outputs:
  logits: logits
  cache.self_attention_cache.layers.0.keys: next_cache.self_attention_cache.layers.0.keys
  cache.self_attention_cache.layers.0.values: next_cache.self_attention_cache.layers.0.values
  cache.self_attention_cache.layers.1.keys: next_cache.self_attention_cache.layers.1.keys
  cache.self_attention_cache.layers.1.values: next_cache.self_attention_cache.layers.1.values
  cache.self_attention_cache.layers.2.keys: next_cache.self_attention_cache.layers.2.keys
  cache.self_attention_cache.layers.2.values: next_cache.self_attention_cache.layers.2.values
  cache.self_attention_cache.layers.3.keys: next_cache.self_attention_cache.layers.3.keys
  cache.self_attention_cache.layers.3.values: next_cache.self_attention_cache.layers.3.values
state:
  cache.self_attention_cache.layers.0.keys: next_cache.self_attention_cache.layers.0.keys
  cache.self_attention_cache.layers.0.values: next_cache.self_attention_cache.layers.0.values
  cache.self_attention_cache.layers.1.keys: next_cache.self_attention_cache.layers.1.keys
  cache.self_attention_cache.layers.1.values: next_cache.self_attention_cache.layers.1.values
  cache.self_attention_cache.layers.2.keys: next_cache.self_attention_cache.layers.2.keys
  cache.self_attention_cache.layers.2.values: next_cache.self_attention_cache.layers.2.values
  cache.self_attention_cache.layers.3.keys: next_cache.self_attention_cache.layers.3.keys
  cache.self_attention_cache.layers.3.values: next_cache.self_attention_cache.layers.3.values
precision: fp32  # or fp16, bf16, int8, fp8, or a list of them
