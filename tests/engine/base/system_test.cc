#include <fcntl.h>
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/file.h>

#include "engine/base/files.h"
#include "engine/base/host.h"
#include "engine/base/progress.h"
#include "engine/base/shared_library.h"
#include "tests/support/scratch_folder.h"

namespace quarot {
namespace {

using testing::HasSubstr;

TEST(Files, TextLosesItsBomAndCarriageReturns) {
  const ScratchFolder folder;
  const std::string saved = "\xEF\xBB\xBFone\r\n\r\ntwo\rthree";
  const Path path = folder.Write("text", saved);
  EXPECT_EQ(ReadFile(path).value(), saved);
  EXPECT_EQ(ReadTextFile(path).value(), "one\n\ntwo\rthree");
}

TEST(Files, ErrorsNameTheFile) {
  const ScratchFolder folder;
  EXPECT_THAT(ReadFile(folder.path() / "absent").status().ToString(),
              HasSubstr("/absent: No such file"));
  EXPECT_THAT(MappedFile::Open(folder.path()).status().ToString(),
              HasSubstr(folder.path().string() + ": Is a directory"));
}

TEST(Files, AFailedAtomicWriteLeavesNothing) {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder.path() / "taken");
  EXPECT_FALSE(WriteFileAtomically(folder.path() / "taken", "text").ok());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, AMappingOutlivesTheReplacementOfItsFile) {
  const ScratchFolder folder;
  const MappedFile mapped = MappedFile::Open(folder.Write("file", "old")).value();
  EXPECT_TRUE(MappedFile::Open(folder.Write("file", "")).value().bytes().empty());
  ASSERT_EQ(mapped.bytes().size(), 3);
  EXPECT_EQ(mapped.bytes()[2], std::byte{'d'});
}

TEST(Files, ALockExcludesOthersWhileItLives) {
  const ScratchFolder folder;
  const Path path = folder.Write("lock", "");
  const File other = File::Open(path, O_RDONLY).value();
  {
    const FileLock lock = FileLock::Acquire(path).value();
    EXPECT_NE(flock(other.descriptor(), LOCK_EX | LOCK_NB), 0);
  }
  EXPECT_EQ(flock(other.descriptor(), LOCK_EX | LOCK_NB), 0);
}

TEST(Host, ParsesSizes) {
  EXPECT_EQ(ParseSize("4096").value(), 4096);
  EXPECT_EQ(ParseSize("1.5GiB").value(), 1610612736);
  EXPECT_EQ(ParseSize(" 200 mb ").value(), 200'000'000);
  EXPECT_EQ(ParseSize("2Ki").value(), 2048);
  for (const char* text : {"", "GB", "-1", "1,5GB", "nan", "inf", "3 XB", "99999999TB"}) {
    EXPECT_FALSE(ParseSize(text).ok()) << text;
  }
}

TEST(Host, FormatsSizes) {
  EXPECT_EQ(FormatSize(999), "999 B");
  EXPECT_EQ(FormatSize(81'640'000), "81.6 MB");
  EXPECT_EQ(FormatSize(999'999'999), "1.0 GB");
  EXPECT_EQ(FormatSize(INT64_MAX), "9.2 EB");
}

TEST(Host, CoresObeyTheAffinityMask) {
  cpu_set_t all;
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  EXPECT_LE(UsableCores(), CPU_COUNT(&all));
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(UsableCores(), 1);
  sched_setaffinity(0, sizeof all, &all);
}

TEST(Progress, ALogGetsPlainLinesAndCountsEarlierWork) {
  testing::internal::CaptureStderr();
  Progress("Rounding", 30, "layers", 20).Advance(10);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("Rounding: 30 of 30 layers in [0-9]+s\n"));
}

TEST(SharedLibrary, FindsFunctionsAndNamesWhatIsMissing) {
  const SharedLibrary library = SharedLibrary::Open("libm.so.6", "libc6").value();
  double (*function)(double) = nullptr;
  ASSERT_TRUE(library.Find("sqrt", function).ok());
  EXPECT_EQ(function(9), 3);
  EXPECT_THAT(library.Find("absent", function).ToString(), HasSubstr("absent"));
  EXPECT_THAT(SharedLibrary::Open("libabsent.so.1", "libabsent1").status().ToString(),
              HasSubstr("install the package libabsent1"));
}

}  // namespace
}  // namespace quarot
