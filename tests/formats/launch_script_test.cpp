#include <gmock/gmock.h>

#include "core/text.hpp"
#include "frameworks/megatron/read_job.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const std::string program =
    " pretrain_gpt.py --num-layers 8 --hidden-size 64 --num-attention-heads 8 --vocab-size 1000 --seq-length "
    "128 "
    "--micro-batch-size 2 --global-batch-size 32 --bf16 ";
const std::string launch = "\ntorchrun --nproc-per-node 8" + program;
const std::string launch_with_tp = launch + "--tensor-model-parallel-size $TP ";

class LaunchScript : public testing::Test {
 protected:
  NotedJobRequest read(const std::string& text, const std::string& options = "") const {
    return read_megatron_file(folder.write("run.sh", text),
                              parse_arguments({.options = job_options()}, split(options, ' ')));
  }
  std::string refusal(const std::string& text, const std::string& options = "") const {
    return error_message([&] { read(text, options); });
  }

  ScratchFolder folder;
};

TEST_F(LaunchScript, WhatCannotChangeASizeDoesNotStopTheReading) {
  for (const std::string start :
       {"TP=4; [ -f data ] || exit 1", "if [ ! -d out ]; then mkdir out; fi; cd out && TP=4 || exit",
        "TP=4; if [ -f last ]; then MORE=\"$MORE --load last\"; fi", "TP=4; MORE=\"--save $(pwd)/out\"",
        "TP=4; source ~/.bashrc; eval \"$(conda shell.bash hook)\"", "source gone.sh; TP=4 MORE=",
        "TP=4; until ping -c1 head; do N=$((N + 1)); done", "TP=4; trap 'echo failed; exit 1' ERR; ls",
        "TP=4; while getopts t: o; do TP=$OPTARG; done", "[ -z \"$DATA\" ] && exit 1; TP=4",
        "if [ $# -lt 1 ]; then echo usage; exit 2; fi; TP=4", "set -euo pipefail; IFS=$'\\n\\t'; TP=4 MORE=",
        "TP=4; DATA=<path to the data>\nMORE=\"--data-path $DATA\""}) {
    EXPECT_EQ(read(start + launch_with_tp + "$MORE").job.layouts.tp, 4) << start;
  }
}

TEST_F(LaunchScript, AnUnknownSizeIsAnErrorThatNamesTheLineAndTheFix) {
  for (const std::string middle :
       {"TP=$(cat tp)", "read TP < tp", "printf -v TP %d 8", "mapfile TP < tp", "source gone.sh",
        "eval $(cat tp)", "export $(cat .env)", "declare -i TP", "TP=${TP%0}",
        "for TP in $(seq 3); do :; done", "((1 ? TP = 8 : 0))",
        "while read host; do TP=$((TP * 2)); done < hosts", "for TP in {2,8}; do :; done"}) {
    const std::string script = fmt::format("TP=2\n{}{}", middle, launch_with_tp);
    EXPECT_THAT(refusal(script), AllOf(HasSubstr("--tensor-model-parallel-size"), HasSubstr("line 2"),
                                       HasSubstr("add --set ")))
        << middle;
    EXPECT_EQ(read(script, "--set TP=4").job.layouts.tp, 4) << middle;
    EXPECT_EQ(read(script, "--tp 4").job.layouts.tp, 4) << middle;
  }
}

TEST_F(LaunchScript, NoConditionIsGuessed) {
  EXPECT_THAT(refusal("trap TP=8 USR1; TP=2" + launch_with_tp), HasSubstr("$TP (from a trap on line 2)"));
  for (const std::string middle :
       {"[ -f big ] && TP=8", "grep -q H100 gpus || TP=8", "case $(hostname) in a*) TP=8;; esac",
        "if [[ $TP =~ 2 ]]; then TP=8; fi", "f() { [ -d x ] && return; TP=8; }; f"}) {
    EXPECT_THAT(
        refusal(fmt::format("TP=2; [ -f last ] && LOAD=last\n{}{}--load $LOAD", middle, launch_with_tp)),
        HasSubstr("--tensor-model-parallel-size depends on the condition on line 2, which"))
        << middle;
  }
  const std::string script = "\n[ -f big ] && MORE=--swiglu" + launch + "$MORE";
  EXPECT_THAT(refusal(script), HasSubstr("--swiglu depends on the condition on line 2"));
  EXPECT_TRUE(read(script, "--set swiglu=true").job.model->gated_mlp);
}

TEST_F(LaunchScript, ManyUndecidedConditionsLeaveTheRestKnown) {
  std::string script = "TP=4\n";
  for (int index = 0; index < 30; ++index) {
    script += fmt::format("[ -d {0} ] && PATH_{0}={0}\n", index);
  }
  EXPECT_EQ(read(script + launch_with_tp).job.layouts.tp, 4);
}

TEST_F(LaunchScript, UnknownWordsThatMayHoldFlagsAreRefused) {
  const std::string script = "MORE=$(cat flags)" + launch + "$MORE";
  EXPECT_THAT(refusal(script), AllOf(HasSubstr("$MORE (from $(cat ...) on line 1) may hold any flag"),
                                     HasSubstr("--set MORE=")));
  EXPECT_EQ(refusal(script, "--set MORE="), "no error");
  EXPECT_THAT(refusal("ALL=$(cat flags)\npython pretrain_gpt.py $ALL"), HasSubstr("$ALL (from"));
}

TEST_F(LaunchScript, LaunchesThatDifferAreNotTakenForOne) {
  const std::string sweep = "for TP in 2 4; do" + launch_with_tp + "; done";
  EXPECT_THAT(refusal(sweep), HasSubstr("differs between the launches on line 2"));
  EXPECT_EQ(read(sweep, "--set TP=4").job.layouts.tp, 4);
  EXPECT_EQ(read("TP=4; python convert.py --num-layers 1" + launch_with_tp).job.layouts.tp, 4);
  EXPECT_THAT(refusal("ARGS='" + program.substr(16) + "'\nexit 0" + launch), HasSubstr("exit on line 2"));
}

TEST_F(LaunchScript, ItsArgumentsCanBeGiven) {
  const std::string script = "case $1 in\nsmall) TP=2;;\nbig) TP=$2;;\n*) exit 1;;\nesac" + launch_with_tp;
  EXPECT_THAT(refusal(script), HasSubstr("as if it were given $1"));
  EXPECT_EQ(read(script, "--set 1=big --set 2=4").job.layouts.tp, 4);
}

TEST_F(LaunchScript, FlagsThatBashWouldDropAreNamed) {
  EXPECT_THAT(refusal(launch + "\\ \n  --tensor-model-parallel-size 4"),
              HasSubstr("is on line 3, which bash would drop, since a space follows the backslash"));
  EXPECT_THAT(refusal(launch + "\\\n  # --fp16 \\\n  --swiglu"),
              HasSubstr("--swiglu is on line 4, which bash would drop"));
  EXPECT_THAT(read(launch + "\n  --log-interval 1").warnings,
              testing::Contains(HasSubstr("bash would drop")));
}

TEST_F(LaunchScript, SbatchLinesCountOnlyBeforeTheFirstCommand) {
  const std::string head =
      "#!/bin/bash\n\n#SBATCH -N 2 # two\n  #SBATCH -N 5\n##SBATCH -N 6\n#SBATCH --ntasks-per-node=4\n";
  EXPECT_EQ(read(head + "cd /tmp\n#SBATCH -N 7\nsrun python" + program).job.devices, 8);
  const std::string job =
      head + "N=${SLURM_NNODES:-1}\n#SBATCH -N 7\nsrun torchrun --nnodes $N --nproc-per-node 8" + program;
  EXPECT_EQ(read("sbatch <<'END'\n" + job + "\nEND\n").job.devices, 16);
  EXPECT_EQ(read("sbatch -N 4 <<'END'\n" + job + "\nEND\n").job.devices, 32);
  EXPECT_EQ(read("cat > unused <<'END'\n#SBATCH -N 7\n#SBATCH -n 7\nEND\nsrun python" + program).job.devices,
            std::nullopt);
}

TEST_F(LaunchScript, TheGpuCountIsTheLaunchersOrIsAskedFor) {
  EXPECT_EQ(read("torchrun" + program).job.devices, 1);
  EXPECT_EQ(read("python -m torch.distributed.run --nnodes 2" + program).job.devices, 2);
  EXPECT_EQ(read("mpirun -np 16 python" + program).job.devices, 16);
  for (const std::string launcher :
       {"torchrun --nproc_per_node $N", "torchrun --nproc_per_node 8 --nnodes=$N", "torchrun $N",
        "srun -n $N python", "mpirun -np $N python"}) {
    const std::string script = fmt::format("N=$(wc -l < hosts)\n{}{}", launcher, program);
    EXPECT_THAT(refusal(script), AllOf(HasSubstr("the GPU count depends on $N (from $(wc ...) on line 1)"),
                                       HasSubstr("--gpus")));
    EXPECT_EQ(read(script, "--gpus 4").job.devices, 4);
  }
}

}  // namespace
}  // namespace plumbline
