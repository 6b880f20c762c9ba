#include <gmock/gmock.h>

#include "core/text.hpp"
#include "frameworks/megatron/layer_pattern.hpp"
#include "frameworks/megatron/logged_run.hpp"
#include "frameworks/megatron/read_job.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

const std::string small =
    "--num-layers 8 --hidden-size 64 --num-attention-heads 4 --vocab-size 1000 --seq-length 128 "
    "--micro-batch-size 2 --global-batch-size 32 --bf16 ";

class MegatronFile : public testing::Test {
 protected:
  NotedJobRequest read(const std::string& text, const std::string& options = "") const {
    return read_megatron_file(folder.write("run.sh", text),
                              parse_arguments({.options = job_options()}, split(options, ' ')));
  }
  LayoutSpace layouts(const std::string& text, const std::string& options = "") const {
    return read(text, options).job.layouts;
  }
  std::string warnings(const std::string& text, const std::string& options = "") const {
    return join(read(text, options).warnings, "\n");
  }
  std::string refusal(const std::string& text, const std::string& options = "") const {
    return error_message([&] { read(text, options); });
  }

  ScratchFolder folder;
};

TEST_F(MegatronFile, AScriptIsFollowedAndNeverRun) {
  const std::string mark = (folder.path() / "ran").string();
  const auto [job, notes] =
      read("#!/bin/bash\n#SBATCH --nodes=4\ntouch " + mark + "\nRUN=$(touch " + mark + R"sh()
TP=${TP:-2}  # --tensor-model-parallel-size 8
MODEL=(
  --num-layers $((6 * TP)) --hidden-size=512   # --swiglu
  --num-attention-heads "8" --vocab-size '1000'
)
BATCH="--seq-length 256 --micro-batch-size 1 \
       --global-batch-size 64"
torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 pretrain_gpt.py "${MODEL[@]}" $BATCH \
  --tensor-model-parallel-size $TP --fp16 --save "$RUN" --data-path $DATA 2>&1 | tee log
)sh");
  EXPECT_EQ(job.model->layers, 12);
  EXPECT_EQ(job.model->mlp_width, 2048);
  EXPECT_EQ(job.layouts.tp, 2);
  EXPECT_EQ(job.devices, 32);
  EXPECT_EQ(job.devices_per_node, 8);
  EXPECT_EQ(job.global_batch, 64);
  EXPECT_EQ(job.precision, DataType::fp16);
  EXPECT_THAT(notes, ElementsAre(HasSubstr("defaults TP=2"), HasSubstr("nothing in $DATA on line 12")));
  EXPECT_FALSE(std::filesystem::exists(mark));
}

TEST_F(MegatronFile, BlanksTakeMegatronsDefaultsAndNotThePlanners) {
  const auto [job, notes] = read(small + "--tensor-model-parallel-size 2");
  EXPECT_EQ(job.layouts.sharding, Sharding::none);
  EXPECT_EQ(job.layouts.sequence_parallel, false);
  EXPECT_EQ(job.layouts.pp, 1);
  EXPECT_EQ(job.layouts.recompute, Recompute::none);
  EXPECT_EQ(job.model->hidden_dropout, 0.1F);
  EXPECT_TRUE(job.model->tied_embeddings);
  EXPECT_THAT(notes, IsEmpty());
  const JobRequest bare =
      read(
          "--num-layers 1 --hidden-size 96 --num-attention-heads 4 --vocab-size 9 --swiglu "
          "--seq-length 8 --micro-batch-size 3",
          "--gpus 4")
          .job;
  EXPECT_EQ(bare.global_batch, 12);
  EXPECT_EQ(bare.precision, DataType::fp32);
  EXPECT_EQ(bare.model->mlp_width, 256);
}

TEST_F(MegatronFile, AListNeedsNeitherBackslashesNorQuotes) {
  const JobRequest job =
      read("# it's a list\n" + small +
           "\\\n--pipeline-model-parallel-size 2 # two\n\n"
           "--pipeline-model-parallel-layout Et|(ttt|)*2tL\n--num-experts 4 --moe-layer-freq\n"
           "'([0]*2 + [1]*6)' --save $(date +%s)")
          .job;
  EXPECT_THAT(job.layouts.split.pattern->layers, ElementsAre(1, 3, 3, 1));
  EXPECT_THAT(job.model->experts.layers, ElementsAre(2, 3, 4, 5, 6, 7));
}

TEST_F(MegatronFile, ASizeThatCannotBeResolvedIsAskedFor) {
  const std::string script = "TP=$1\npython pretrain_gpt.py " + small + "--tensor-model-parallel-size $TP";
  EXPECT_THAT(refusal(script), AllOf(HasSubstr("run.sh"), HasSubstr("--set TP=VALUE")));
  EXPECT_EQ(layouts(script, "--set TP=4").tp, 4);
  EXPECT_EQ(layouts(script, "--tp 2").tp, 2);
  const std::string chooser =
      "SIZE=$1\nif [ $SIZE = big ]; then N=40; fi\npython gpt.py " + small + "--num-layers $N";
  EXPECT_THAT(refusal(chooser), HasSubstr("nothing in $SIZE (from $1 on line 1)"));
  EXPECT_EQ(read(chooser, "--set SIZE=big").job.model->layers, 40);
}

TEST_F(MegatronFile, NoBreakSpacesAreSpaces) {
  EXPECT_EQ(read(small + "--num-layers\u00A012\u00A0--swiglu").job.model->layers, 12);
}

TEST_F(MegatronFile, FlagsThatAreNotModelledAreNamed) {
  EXPECT_THAT(warnings(small + "--use-nccl-ub --optimizer lion --lr 1 --our-own-flag"),
              AllOf(HasSubstr("not modelled: --optimizer lion, --use-nccl-ub"),
                    HasSubstr("not known: --our-own-flag"), Not(HasSubstr("--lr"))));
  EXPECT_EQ(warnings(small + "--optimizer adam --transformer-impl transformer_engine"), "");
  EXPECT_THAT(warnings(small + "--num-experts 4"), AllOf(HasSubstr("allgather"), HasSubstr("grouped-gemm")));
}

TEST_F(MegatronFile, SwitchesAreReadInEachReleasesSpelling) {
  const std::string flex = small + "--num-experts 4 --moe-grouped-gemm --moe-token-dispatcher-type flex ";
  EXPECT_EQ(layouts(flex + "--moe-enable-deepep").dispatcher, Dispatcher::deepep);
  EXPECT_EQ(layouts(flex + "--moe-flex-dispatcher-backend hybridep").dispatcher, Dispatcher::hybridep);
  EXPECT_EQ(warnings(flex + "--moe-flex-dispatcher-backend hybridep --moe-hybridep-num-sms 32"), "");
  EXPECT_THAT(warnings(flex + "--moe-flex-dispatcher-backend ncclep"), HasSubstr("ncclep"));
  EXPECT_EQ(layouts(flex, "--dispatcher alltoall").dispatcher, Dispatcher::all_to_all);

  const GraphScopes partial{.attn = true, .moe_router = true};
  for (const char* flags : {"--external-cuda-graph --cuda-graph-scope attn moe_router",
                            "--cuda-graph-impl local --cuda-graph-modules attn gdp moe_router"}) {
    EXPECT_EQ(layouts(flex + flags).graphs, partial) << flags;
  }
  EXPECT_EQ(layouts(small + "--enable-cuda-graph --cuda-graph-scope full_iteration").graphs,
            GraphScopes{.full_iteration = true});
  EXPECT_EQ(layouts(small + "--enable-cuda-graph", "--cuda-graph-scope none").graphs, GraphScopes());
  EXPECT_EQ(layouts(small + "--optimizer dist_muon").sharding, Sharding::optimizer);
  EXPECT_EQ(layouts(flex + "--overlap-moe-expert-parallel-comm --delay-wgrad-compute",
                    "--no-overlap-moe-expert-parallel-comm")
                .delay_weight_gradients,
            std::nullopt);
  EXPECT_TRUE(read(small).job.keeps_default_switches);
}

TEST_F(MegatronFile, FlagsThatMegatronIgnoresHaveNoEffect) {
  EXPECT_EQ(layouts(small + "--cuda-graph-modules attn").graphs, std::nullopt);
  EXPECT_FALSE(layouts(small + "--offload-modules core_attn").offloaded_modules.any());
  EXPECT_EQ(read(small + "--optimizer-offload-fraction 0.5").job.optimizer_offload, 0.0F);
  EXPECT_EQ(layouts(small + "--data-parallel-sharding-strategy optim_grads").sharding, Sharding::none);
  EXPECT_EQ(layouts(small + "--use-megatron-fsdp").sharding, Sharding::weights);
  EXPECT_EQ(layouts(small + "--recompute-method block").recompute, Recompute::none);
  EXPECT_THAT(warnings(small + "--recompute-method block"), HasSubstr("nothing is recomputed"));
  EXPECT_EQ(read(small + "--num-query-groups 2").job.model->kv_heads, 4);
  EXPECT_EQ(layouts(small + "--checkpoint-activations").recompute, Recompute::full);
}

TEST_F(MegatronFile, AnOptionReplacesTheFlagsThatItExcludes) {
  const std::string text =
      small +
      "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout Et|ttt|ttt|tL "
      "--recompute-granularity full --recompute-method block --recompute-num-layers 2 --use-megatron-fsdp "
      "--fp8-format hybrid --fp8-param-gather --sequence-parallel --grad-reduce-in-bf16";
  EXPECT_EQ(layouts(text, "--recompute-num-layers 3").recompute, Recompute::block(3));
  EXPECT_EQ(layouts(text, "--recompute-activations").recompute, Recompute::selective({.core_attn = true}));
  EXPECT_EQ(layouts(text, "--recompute-granularity none").recompute, Recompute::none);
  EXPECT_EQ(layouts(text, "--no-distributed-optimizer").sharding, Sharding::none);
  EXPECT_EQ(layouts(text, "--no-sequence-parallel").sequence_parallel, false);
  EXPECT_EQ(layouts(text, "--vpp 4").split, LayerSplit());
  EXPECT_THAT(warnings(text, "--vpp 4"), HasSubstr("--vpp replaces its --pipeline-model-parallel-layout"));
  const JobRequest job =
      read(text, "--dtype fp16 --accumulate-allreduce-grads-in-fp32 --hidden-dropout 0 --seq-length 64").job;
  EXPECT_EQ(job.precision, DataType::fp16);
  EXPECT_FALSE(job.fp8_weights);
  EXPECT_EQ(job.half_gradients, false);
  EXPECT_EQ(job.model->hidden_dropout, 0);
  EXPECT_EQ(job.sequence, 64);
}

TEST_F(MegatronFile, TheModelCanBeEditedOrReplaced) {
  const Architecture edited =
      *read(small, "--set num-layers=2 --set vocab_size=77 --set swiglu=true").job.model;
  EXPECT_EQ(edited.layers, 2);
  EXPECT_EQ(edited.vocabulary, 77);
  EXPECT_TRUE(edited.gated_mlp);
  EXPECT_THAT(refusal(small, "--set num-layer=2"), HasSubstr("did you mean num-layers?"));
  const auto [job, notes] =
      read(small + "--swiglu --rotary-percent 1 --kv-lora-rank 4 --attention-dropout 0.2",
           "--model llama-3.1-8b --set num_hidden_layers=4");
  EXPECT_EQ(job.model->hidden, 4096);
  EXPECT_EQ(job.model->layers, 4);
  EXPECT_EQ(job.model->attention_dropout, 0.2F);
  EXPECT_THAT(notes, ElementsAre(HasSubstr("--model replaces")));
}

TEST_F(MegatronFile, ABatchScheduleCountsAsItsLastBatch) {
  EXPECT_EQ(read(small + "--step-batch-size-schedule '0:16 2.4B:320'", "--set global-batch-size=none")
                .job.global_batch,
            320);
}

TEST_F(MegatronFile, AVocabularyIsAssumedOnlyWithAReason) {
  const std::string qwen =
      "--num-layers 36 --hidden-size 4096 --num-attention-heads 32 --group-query-attention "
      "--num-query-groups 8 --ffn-hidden-size 12288 --qk-layernorm --position-embedding-type rope "
      "--seq-length 8 ";
  EXPECT_THAT(warnings(qwen), HasSubstr("151936 is assumed from qwen3-8b"));
  EXPECT_THAT(warnings(qwen + "--tokenizer-type GPT2BPETokenizer"), HasSubstr("50257 is assumed"));
  EXPECT_THAT(refusal(qwen + "--tokenizer-type SentencePieceTokenizer"), HasSubstr("--set vocab_size=N"));
}

TEST_F(MegatronFile, WhatWouldGiveWrongFiguresIsRefused) {
  for (const auto& [text, reason] : std::initializer_list<std::pair<std::string, const char*>>{
           {"", "holds no Megatron-LM arguments"},
           {small + "--wide-residual 4", "--wide-residual is not supported"},
           {"python pretrain_bert.py " + small, "pretrain_bert.py"},
           {small + "--num-layers many", "--num-layers takes a number, not 'many'"},
           {small + "--seq-length", "--seq-length has no value"},
           {small + "--fp16", "both bf16 and fp16"},
           {small + "--num-experts 2 --moe-layer-freq [1]*999999999999", "--moe-layer-freq takes"},
           {"--num-layers 1 --hidden-size 8 --num-attention-heads 1 --seq-length 8", "--set vocab_size=N"}}) {
    EXPECT_THAT(refusal(text), AllOf(HasSubstr("run.sh"), HasSubstr(reason)));
  }
}

TEST(LayerPatterns, EveryChoiceOfTenLayersReadsBack) {
  for (unsigned bits = 0; bits < 1024; ++bits) {
    std::vector<int64_t> picked;
    for (int layer = 0; layer < 10; ++layer) {
      if (((bits >> layer) & 1U) != 0) {
        picked.push_back(layer);
      }
    }
    EXPECT_EQ(picked_layers(layer_pattern(picked, 10), 10), picked);
  }
}

/// As Megatron-LM prints them, behind srun's labels, and with each progress line doubled by a logger.
std::string log_of(const std::vector<std::pair<double, int>>& milliseconds_and_batches, int gpus = 16) {
  std::string text = "0: ------------------------ arguments ------------------------\n";
  for (const std::string& row : split(
           "add_bias_linear=False;attention_backend=AttnBackend.auto;bf16=True;cp_comm_type=['p2p'];fp8=None;"
           "data_parallel_sharding_strategy=optim_grads_params;exp_avg_dtype=torch.float32;fp16=False;"
           "expert_tensor_parallel_size=2;global_batch_size=64;hidden_size=256;layernorm_epsilon=1e-06;"
           "micro_batch_size=2;moe_grouped_gemm=True;moe_layer_freq=[0, 1, 0, 1];num_attention_heads=4;"
           "moe_token_dispatcher_type=alltoall;num_experts=8;num_layers=4;optimizer=adam;overlap_p2p_comm="
           "True;"
           "num_layers_per_virtual_pipeline_stage=1;pipeline_model_parallel_size=2;seq_length=512;"
           "recompute_granularity=selective;recompute_modules=['moe_act', 'mlp'];sequence_parallel=True;"
           "tensor_model_parallel_size=2;use_distributed_optimizer=True;virtual_pipeline_model_parallel_size="
           "2;"
           "vocab_size=None;world_size=" +
               std::to_string(gpus),
           ';')) {
    text += fmt::format("0:   {:.<49} {}\n", split(row, '=')[0] + " ", split(row, '=')[1]);
  }
  text +=
      "0: -------------------- end of arguments ---------------------\n"
      "0:  > padded vocab (size: 50257) with 175 dummy tokens (new size: 50432)\n";
  for (int iteration = 0; const auto& [milliseconds, batch] : milliseconds_and_batches) {
    const std::string line = fmt::format(
        "15:  [2025-01-01 00:00:00] iteration {:8}/     100 | elapsed time per iteration (ms): "
        "{:.1f} | learning rate: 1.0E-05 | global batch size: {:5} |\n",
        ++iteration, milliseconds, batch);
    text += line + line;
  }
  return text;
}

TEST_F(MegatronFile, ALogGivesTheJobTheLayoutAndTheSteadyTime) {
  const std::string text = log_of({{9000, 32},
                                   {700, 32},
                                   {700, 32},
                                   {700, 32},
                                   {700, 32},
                                   {700, 32},
                                   {1210, 64},
                                   {1200, 64},
                                   {8000, 64},
                                   {1190, 64},
                                   {1205, 64}});
  const LoggedRun run = read_logged_run(folder.write("run.log", text));
  EXPECT_DOUBLE_EQ(run.step_seconds, 1.205);
  EXPECT_EQ(run.reports, 5);
  EXPECT_THAT(run.warnings, IsEmpty());
  EXPECT_TRUE(run.layout == (UniformLayout{.devices = 16,
                                           .tp = 2,
                                           .pp = 2,
                                           .micro_batch = 2,
                                           .recompute = Recompute::selective({.mlp = true, .moe_act = true}),
                                           .etp = 2,
                                           .vpp = 2}));
  EXPECT_EQ(run.job.precision, DataType::bf16);
  EXPECT_TRUE(run.job.fused_attention);
  EXPECT_EQ(run.job.model.vocabulary, 50257);
  EXPECT_EQ(run.job.model.norm_epsilon, 1e-6F);
  EXPECT_FALSE(run.job.model.qkv_bias);
  EXPECT_THAT(run.job.model.experts.layers, ElementsAre(1, 3));
  EXPECT_EQ(read(text, "--gpus 32").job.devices, 32);
}

TEST_F(MegatronFile, ARestartedRunsTimeGoesWithItsOwnArguments) {
  const LoggedRun run = read_logged_run(folder.write(
      "run.log", log_of({{900, 64}, {800, 64}}, 8) + log_of({{500, 64}, {400, 64}}, 16) + log_of({}, 32)));
  EXPECT_EQ(run.layout.devices, 16);
  EXPECT_DOUBLE_EQ(run.step_seconds, 0.4);
  EXPECT_THAT(run.warnings, ElementsAre(HasSubstr("3 starts"), HasSubstr("only 1 progress line")));
}

TEST_F(MegatronFile, ALogWithoutATimeIsRefused) {
  const auto message = [&](const std::string& text) {
    return error_message([&] { read_logged_run(folder.write("run.log", text)); });
  };
  EXPECT_THAT(message(log_of({{9000, 64}})), HasSubstr("other than the first"));
  EXPECT_THAT(message(small), HasSubstr("table of arguments"));
  EXPECT_THAT(message(log_of({{9, 64}, {9, 64}}, 6)), HasSubstr("does not divide the 6 devices"));
}

}  // namespace
}  // namespace plumbline
