#include "formats/layer_profiles.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "core/text.hpp"
#include "formats/metis_clusterfile.hpp"
#include "formats/sailor/sailor_profiles.hpp"
#include "profile/store.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace plumbline {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST(Hostfile, ReadsAsPeopleWriteIt) {
  for (const char* text : {"a slots=16\nb slots=8\n", "a slots=16\r\nb slots=8", "a 16\nb 8",
                           "\xEF\xBB\xBF# racks\n\n  a\tslots = 16 # new\n \nb max_slots=9 slots=8\n\n"}) {
    std::vector<std::string> nodes;
    for (const HostfileNode& node : parse_hostfile(decode_text(text, "hosts"), "hosts")) {
      nodes.push_back(node.name + ":" + std::to_string(node.gpus));
    }
    EXPECT_THAT(nodes, ElementsAre("a:16", "b:8")) << text;
  }
}

TEST(Hostfile, ReadsTheFormsOfEachMpi) {
  for (const char* text :
       {"a:3\nb:2\n", "a:3 ifhn=a-ib binding=map=0,3 # MPICH\nb:2 user=me", "a:2\nb:2\nA:1", "a\na\na\nb\nb",
        "a\nb\na\nb\na", "me@a slots=3 max-slots=8\nb max_slots=2", "a cpu=3 port=22\nb count=1\nb"}) {
    std::vector<std::string> nodes;
    for (const HostfileNode& node : parse_hostfile(text, "hosts")) {
      nodes.push_back(node.name + ":" + std::to_string(node.gpus));
    }
    EXPECT_THAT(nodes, ElementsAre("a:3", "b:2")) << text;
  }
  EXPECT_EQ(parse_hostfile("fe80::1 slots=4", "hosts").at(0).name, "fe80::1");
}

TEST(Hostfile, NamesTheLineThatItCannotRead) {
  for (const std::string line :
       {"b", "b slots=0", "b slots=-2", "b slots=four", "b 4 8", "b 1.5", "slots=4 4", "b slot=4",
        "b slots=4 max_slot=8", "b:", ":4", "b:0", "b:4 slots=4", "b slots=99999999999"}) {
    EXPECT_THAT(error_message([&] { parse_hostfile("a 4\n\n" + line, "hosts"); }), HasSubstr("hosts, line 3"))
        << line;
  }
  EXPECT_THAT(error_message([] { parse_hostfile("# none\n", "hosts"); }), HasSubstr("lists no node"));
}

const std::string clusterfile = R"({
  "spare": {"instance_type": "A100", "memory": 40, "intra_bandwidth": 1e12},
  "node1": {"instance_type": "A100", "memory": 80, "intra_bandwidth": 46, "inter_bandwidth": 10}})";

std::vector<MetisNode> nodes_of(const std::string& hosts, const std::string& cluster) {
  return parse_clusterfile(cluster, "cluster.json", parse_hostfile(hosts, "hosts"), "hosts");
}

TEST(Clusterfile, DescribesEveryLineAsANode) {
  const std::vector<MetisNode> nodes = nodes_of("node1 4\nnode1 2", clusterfile);
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_EQ(nodes[1].gpus, 2);
  EXPECT_EQ(nodes[1].type, "A100");
  EXPECT_EQ(nodes[1].memory_gib, 80);
  EXPECT_EQ(nodes[1].type_memory_gib, 40);
  EXPECT_EQ(nodes[1].intra_bandwidth, 46);
  EXPECT_EQ(nodes[1].inter_bandwidth, 10);
}

TEST(Clusterfile, NamesAMissingHostAndAbsurdFigures) {
  EXPECT_THAT(error_message([] { nodes_of("node1 4\nnode2 4", clusterfile); }),
              AllOf(HasSubstr("hosts, line 2"), HasSubstr("'node2' has no entry in cluster.json")));
  for (const auto& [from, to, named] : {std::tuple{"46", "5312500000.0", "\"intra_bandwidth\" is 5312500000"},
                                        {"46", "0", "\"intra_bandwidth\" is 0"},
                                        {"10}", "-1}", "\"inter_bandwidth\" is -1"},
                                        {"80", "81920", "\"memory\" is 81920"},
                                        {"inter_bandwidth", "inter_bandwith", "did you mean inter_bandwidth"},
                                        {"46", "null", "no \"intra_bandwidth\""}}) {
    const std::string text = replaced(clusterfile, from, to);
    EXPECT_THAT(error_message([&] { nodes_of("node1 4", text); }),
                AllOf(HasSubstr("node1"), HasSubstr(named)));
  }
}

const std::string metis_profile = R"({
  "model": {"model_name": "toy", "parameters": {"parameters_per_layer_bytes": [100, 200, 300]}},
  "execution_time": {"forward_backward_time_ms": 7.5, "optimizer_time_ms": 9, "total_time_ms": null,
                     "layer_compute_total_ms": [1, 2, 4]},
  "execution_memory": {"layer_memory_total_mb": [10, 20, 40]}})";

TEST(MetisProfiles, AreKnownByTheirNames) {
  EXPECT_EQ(metis_profile_key("DeviceType.RTX_4090_tp2_bs16.json"), (MetisProfileKey{"RTX_4090", 2, 16}));
  for (const char* name :
       {"", "DeviceType.", "DeviceType._tp1_bs1.json", "DeviceType.A_tp0_bs1.json", "A_tp1_bs1.json",
        "DeviceType.A_bs1_tp1.json", "DeviceType.A_tp1_bs1 (1).json", "DeviceType.A_tp_bs.json",
        "DeviceType.A_tp01_bs1.json", "DeviceType.A_tp1_bs1.json.bak"}) {
    EXPECT_FALSE(metis_profile_key(name)) << name;
  }
}

TEST(MetisProfiles, NameWhatIsWrong) {
  for (const auto& [from, to, named] : {std::tuple{"[1, 2, 4]", "[1, -2, 4]", "layer_compute_total_ms"},
                                        {"[1, 2, 4]", "[1, NaN, 4]", "no number"},
                                        {"[1, 2, 4]", "[0, 0, 0]", "not all 0"},
                                        {"[10, 20, 40]", "[10, 20]", "3 layers but 2 figures"},
                                        {"7.5", "null", "forward_backward_time_ms"},
                                        {"execution_memory", "memory", "no \"execution_memory\""}}) {
    const std::string text = replaced(metis_profile, from, to);
    EXPECT_THAT(error_message([&] { parse_metis_profile(text, "p.json"); }),
                AllOf(HasSubstr("p.json"), HasSubstr(named)));
  }
}

const std::string times =
    "model,gpu,micro_batch,tp,layer,forward_seconds,backward_seconds,update_seconds\n"
    "toy,V100,2,4,1,0.25,0.5,0.125\n"
    "toy,V100,2,4,0,0.01,0,0.125\n";
const std::string sizes = "model,tp,layer,parameters,output_elements,saved_elements\ntoy,4,1,1000,20,300\n";
const std::string links =
    "scope,from_gpu,from_count,to_gpu,to_count,c2,c1,c0,max_bytes_per_second\ninter,A100,1,V100,2,-0.5,2,3,"
    "4e9\n";

LayerProfiles sailor_of(const std::vector<std::string>& tables) {
  SailorProfiles sailor;
  for (const std::string& table : tables) {
    EXPECT_TRUE(sailor.add_table(table, "t.csv"));
  }
  return sailor.finish();
}

TEST(SailorProfiles, ReadAsSpreadsheetsSaveThem) {
  const std::string saved =
      "Layer times\n\nGPU;Model;micro_batch;tp;layer;\"forward_seconds\";backward_seconds;update_seconds;\n"
      "V100;toy;2;4;0;0,01;0;0,125;\n;;;\n\"V100\"; toy ;2;4;1;0,25;5,0E-01;0,125";
  for (const std::string& table : {times, saved}) {
    const LayerProfile profile = sailor_of({table}).profiles.at(0);
    EXPECT_EQ(profile.model + " " + profile.device, "toy V100");
    EXPECT_EQ(profile.layers.at(0).forward_seconds, 0.01);
    EXPECT_EQ(profile.layers.at(1).backward_seconds, 0.5);
    EXPECT_TRUE(std::isnan(profile.layers[1].parameters));
  }
  EXPECT_FALSE(SailorProfiles().add_table("size,time\n1,2\n", "other.csv"));
}

TEST(SailorProfiles, ReadSailorsOwnFiles) {
  SailorProfiles sailor;
  const std::string own_times =
      R"({"toy": {"V100": {"2": {"4": {"0": [0.01, 0, 0.125], "1": [0.25, 0.5, 0.125]}}}}})";
  for (
      const std::string& text :
      {own_times,
       std::string(
           R"({"toy": {"4": {"1": {"params_floats": 1000, "act_output_floats": 20, "act_mem_floats": 300}}}})"),
       std::string(R"({"V100": {"4": [[1, 2, 3], 5e9]}})"),
       std::string(R"({"a": {"A100": {"1": {"b": {"V100": {"2": [[0, 0, 1], 1]}},
                                             "a": {"V100": {"2": [[-0.5, 2, 3], 4e9]}}}}}})")}) {
    EXPECT_TRUE(sailor.add_table(text, "t.json")) << text;
  }
  const LayerProfiles read = sailor.finish();
  const LayerProfile& profile = read.profiles.at(0);
  EXPECT_EQ(std::tuple(profile.micro_batch_size, profile.tp, profile.update_seconds),
            std::tuple(2, 4, 0.125));
  const ProfiledLayer& layer = profile.layers.at(1);
  EXPECT_EQ(std::tuple(layer.backward_seconds, layer.output_elements, layer.saved_elements),
            std::tuple(0.5, 20, 300));
  EXPECT_THAT(read.links, ElementsAre(LinkCurve{false, "V100", 4, "V100", 4, 1, 2, 3, 5e9},
                                      LinkCurve{true, "A100", 1, "V100", 2, -0.5, 2, 3, 4e9}));
  EXPECT_FALSE(sailor.add_table(clusterfile, "cluster.json"));
  EXPECT_THAT(error_message([&] { sailor.add_table(replaced(own_times, "0.25, ", ""), "t.json"); }),
              HasSubstr("t.json at toy/V100/2/4/1"));
}

TEST(SailorProfiles, NameWhatIsWrong) {
  for (const auto& [row, named] :
       {std::pair{"toy,V100,2,4,1,0.3,0.5,0.125", "line 4 repeats"},
        {"toy,V100,2,4,3,0.3,0.5,0.125", "no time for layer 2"},
        {"toy,V100,1,4,0,0.3,0.5,0.125", "no time for layer 1"},
        {"toy,V100,2,4,2,-1,0.5,0.125", "line 4: forward_seconds is '-1'"},
        {"toy,V100,2,4,2,0,3,0,5,0.125", "line 4 has 10 cells"},
        {"toy,V100,2,4,2,0.3", "line 4 has 6 cells"},
        {"toy,V100,2,4,2,0.3,,", "line 4 has nothing in the column backward_seconds"}}) {
    const std::string table = times + row;
    EXPECT_THAT(error_message([&] { sailor_of({table}); }), HasSubstr(named));
  }
  EXPECT_THAT(error_message([] { sailor_of({links}); }), HasSubstr("layer times too"));
}

TEST(LayerProfiles, ComeBackFromAProfile) {
  LayerProfiles given = sailor_of({links, sizes, times});
  given.profiles.push_back(to_layer_profile({"A100", 2, 8}, parse_metis_profile(metis_profile, "p.json")));
  const ScratchFolder folder;
  for (plumbline::Run run : to_layer_runs(given)) {
    run.id = new_run_id();
    ProfileWriter(folder.path() / "run.h5").commit(run);
  }
  const LayerProfiles stored = stored_layer_profiles(read_profile(folder.path() / "run.h5").runs);
  ASSERT_EQ(stored.profiles.size(), 2);
  const LayerProfile& metis = stored.profiles[0];
  EXPECT_EQ(std::tuple(metis.device, metis.tp, metis.micro_batch_size), std::tuple("A100", 2, 8));
  EXPECT_DOUBLE_EQ(metis.layers.at(2).forward_backward_seconds, 0.004);
  EXPECT_EQ(metis.layers[2].memory_bytes, 40 * 1024 * 1024);
  EXPECT_EQ(metis.layers[2].parameter_bytes, 300);
  EXPECT_DOUBLE_EQ(metis.update_seconds, 0.009);
  EXPECT_DOUBLE_EQ(metis.sync_seconds, 0.0005);
  EXPECT_TRUE(std::isnan(metis.batch_generator_seconds) && std::isnan(metis.layers[2].forward_seconds));
  const ProfiledLayer& layer = stored.profiles[1].layers.at(1);
  EXPECT_EQ(std::tuple(layer.forward_seconds, layer.backward_seconds), std::tuple(0.25, 0.5));
  EXPECT_EQ(std::tuple(layer.parameters, layer.output_elements, layer.saved_elements),
            std::tuple(1000, 20, 300));
  EXPECT_EQ(stored.profiles[1].update_seconds, 0.125);
  EXPECT_THAT(stored.links, ElementsAre(LinkCurve{true, "A100", 1, "V100", 2, -0.5, 2, 3, 4e9}));
}

}  // namespace
}  // namespace plumbline
