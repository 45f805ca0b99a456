# First build the base image, in a clone of Cairn: docker build -t cairn .
FROM cairn
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY --chown=cairn:cairn . .
