"""A real Spark in local mode, on loopback. It has a process of its own, whose end is also that of its Java."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

from clickstream.admin.local import toolchain
from support import require

_SCRIPT = """
import json, sys
from pyspark.sql import SparkSession

options, statements, answers = json.load(sys.stdin)
spark = SparkSession.builder.config(map=options).getOrCreate()
with open(answers, "w") as file:
    json.dump([[row.asDict() for row in spark.sql(each).collect()] for each in statements], file, default=str)
spark.stop()
"""
# The defaults suit a cluster, and would make each small query take many seconds.
_SMALL = {
    "spark.master": "local[1]",
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.adaptive.enabled": False,
    "spark.databricks.delta.snapshotPartitions": 1,
    "spark.sql.codegen.wholeStage": False,
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.ui.showConsoleProgress": False,
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}
_LOOPBACK = {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1", "spark.ui.enabled": False}


def run_on_spark(folder, package, options, statements):
    """The rows of each statement, with dates and decimals as text. `package` is Delta's Maven artifact."""
    require(find_spec("pyspark"), "pyspark, of the extra `spark`,")
    for program in ("java", "mvn"):
        require(shutil.which(program), program)
    fetched = toolchain.jars(package.partition(":")[2].replace(":", "-"), [package])
    # Spark brings the others, in versions of its own.
    jars = [str(jar) for name in ("delta", "unitycatalog") for jar in fetched.glob(f"{name}-*.jar")]
    options = options | _SMALL | _LOOPBACK | {"spark.jars": ",".join(jars), "spark.local.dir": str(folder)}
    ours = {"JAVA_HOME": str(toolchain.java().parents[1]), "SPARK_LOCAL_IP": "127.0.0.1"}
    subprocess.run(
        [sys.executable, "-c", _SCRIPT],
        input=json.dumps([options, statements, "answers.json"]),
        cwd=folder,
        env=os.environ | ours | {"PYSPARK_PYTHON": sys.executable},
        text=True,
        check=True,
    )
    return json.loads((folder / "answers.json").read_text())
